"""What amd-smi and rocm-smi print. Hygon's rocm-smi is a fork, with names of its own."""

import re
from typing import Any

from seatrial.evidence.host import Accelerator, CardLink, Host
from seatrial.measure.host import pci
from seatrial.measure.tools import number, whole, word

_MB = 1 << 20  # amd-smi divides by 1024 twice, and writes MB.
_THROTTLED = {"THROTTLED": ["throttled"], "UNTHROTTLED": []}


def amd_smi(value: Any) -> Host | None:
    gpus = value.get("gpu_data") if isinstance(value, dict) else value
    found = [_card(it) for it in gpus if "gpu" in it] if isinstance(gpus, list) else []
    known = any(card.model or card.memory or card.temperature for card in found)
    return Host(accelerators=found) if known else None


def amd_smi_text(text: str) -> Host | None:
    """The same tree as the JSON, drawn by indenting."""
    top: list[dict[str, Any]] = []
    parents: list[tuple[int, dict[str, Any]]] = []
    for indent, key, value in re.findall(r"^([ \t]*)(\w+):(.*)", text, re.M):
        if key in ("GPU", "CPU") and value.strip().isdigit():
            top.append({key.lower(): value.strip()})
            parents = [(-1, top[-1])]
        elif parents:
            parents = [it for it in parents if it[0] < len(indent)]
            parents[-1][1][key.lower()] = child = value.strip() or {}
            if isinstance(child, dict):
                parents.append((len(indent), child))
    return amd_smi(top)


def _card(gpu: dict[str, Any]) -> Accelerator:
    def get(*paths: str) -> Any:
        for path in paths:
            found: Any = gpu
            for key in [*path.split("."), "value"]:
                found = found.get(key) if isinstance(found, dict) else found
            if word(found):
                return found
        return None

    return Accelerator(
        vendor="AMD",
        id=str(gpu["gpu"]),
        model=word(get("asic.market_name", "board.product_name")),
        driver=word(get("driver.version", "driver.driver_version")),
        firmware=word(get("vbios.version", "ifwi.version")),
        address=pci.address(get("bus.bdf")),
        memory=whole(get("vram.size", "vram.vram_size_mb", "mem_usage.total_vram"), _MB),
        memory_type=word(get("vram.type")),
        memory_used=whole(get("mem_usage.used_vram"), _MB),
        use=number(get("usage.gfx_activity"), 0.01),
        power=number(get("power.socket_power", "power.average_socket_power")),
        power_limit=number(get("limit.socket_power", "limit.ppt0.socket_power_limit")),
        temperature=number(get("temperature.hotspot", "temperature.edge")),
        ecc_uncorrected=whole(get("ecc.total_uncorrectable_count")),
        throttled=_THROTTLED.get(get("power.throttle_status")),
    )


def xgmi(value: Any) -> Host | None:
    """Each port is U, D or X: up, down or disabled. Releases nest the cards differently."""
    found: dict[str, list[CardLink]] = {}

    def visit(node: Any) -> None:
        if isinstance(node, dict) and isinstance(node.get("link_status"), list) and "gpu" in node:
            states = [it for entry in node["link_status"] for it in str(entry).split("/")]
            ports = [CardLink(str(node["gpu"]), it == "U") for it in states if it in ("U", "D")]
            found.setdefault(str(node["gpu"]), ports)
        elif isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                visit(child)

    visit(value)
    if any(found.values()):  # Beside cards that have links, one with none is cut off.
        found = {card: ports or [CardLink(card, False)] for card, ports in found.items()}
    return Host(card_links=[it for ports in found.values() for it in ports]) if found else None


def rocm_smi(value: Any) -> Host | None:
    if not isinstance(value, dict):
        return None
    system = value.get("system", {})
    cards = [
        _rocm_card(name[4:], facts, word(system.get("Driver version")))
        for name, facts in value.items()
        if re.fullmatch(r"card\d+", name)
    ]
    topology: dict[str, dict[str, str]] = {}
    for name, kind in system.items():
        if pair := re.search(r"Link type between DRM devices (\d+) and (\d+)", name):
            for one, other in (pair.groups(), pair.groups()[::-1]):
                topology.setdefault(one, {})[other] = str(kind)
    found = Host(accelerators=cards or None, topology=topology or None)
    return found if cards or topology else None


def _rocm_card(name: str, facts: dict[str, Any], driver: str | None) -> Accelerator:
    def get(*patterns: str) -> str | None:
        keys = (key for it in patterns for key in facts if re.fullmatch(it, key, re.I))
        return next(filter(None, (word(facts[key]) for key in keys)), None)

    def size(what: str) -> int | None:
        in_bytes = whole(get(rf"VRAM {what} \(B\)"))
        return whole(get(rf"VRAM {what} \(MiB\)"), _MB) if in_bytes is None else in_bytes

    hygon = re.search("Haiguang|Hygon|C-3000", get("Card Vendor") or "") or get("[DH]CU use.*")
    return Accelerator(
        vendor="Hygon" if hygon else "AMD",
        id=name,
        model=get("Card Series", "Device Name"),
        driver=driver,
        firmware=get("VBIOS version"),
        address=pci.address(get("PCI Bus")),
        memory=size("Total Memory"),
        memory_used=size("Total Used Memory"),
        use=number(get(r"(GPU|[DH]CU) use \(%\)"), 0.01),
        power=number(get(r"(Average|Current Socket) Graphics Package Power \(W\)")),
        power_limit=number(get(r"Max Graphics Package Power \(W\)")),
        temperature=number(get(r"Temperature \(Sensor junction.*", r"Temperature \(Sensor edge.*")),
    )
