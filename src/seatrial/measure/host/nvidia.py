"""What NVIDIA's tools print."""

import re
from typing import Any
from xml.etree import ElementTree

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence.host import Accelerator, CardLink, Gds, Host, PcieLink
from seatrial.measure.host import pci
from seatrial.measure.tools import number, whole, word

_GENERATIONS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}


def nvml(value: Any) -> Host | None:
    if not (isinstance(value, dict) and "nvml" in value):
        return None
    return Host(accelerators=msgspec.convert(value["nvml"], list[Accelerator]))


def xml(text: str) -> Host | None:
    # From the root element on, which leaves out any DTD and so any entity.
    if (start := text.find("<nvidia_smi_log")) < 0:
        return None
    log = ElementTree.fromstring("".join(text[start:].partition("</nvidia_smi_log>")[:2]))
    gpus, driver = log.findall("gpu"), word(log.findtext("driver_version"))
    if not gpus:
        raise BadInput("this is nvidia-smi's XML, but it lists no card")
    host = Host(accelerators=[_card(str(at), gpu, driver) for at, gpu in enumerate(gpus)])
    host.links = [_link(gpu) for gpu in gpus]
    host.cards_attached = whole(log.findtext("attached_gpus"))
    return host


def _card(name: str, gpu: ElementTree.Element, driver: str | None) -> Accelerator:
    def first(*tags: str) -> float | None:
        found = (gpu.findtext(f"{at}power_readings/{it}") for at in ("gpu_", "") for it in tags)
        return next((it for it in map(number, found) if it is not None), None)

    errors = [
        whole(it.text) for it in gpu.findall("ecc_errors/volatile/*") if "uncorrectable" in it.tag
    ] or [whole(gpu.findtext("ecc_errors/volatile/double_bit/total"))]
    reasons = {
        it.tag.partition("_reason_")[2]: it.text
        for it in gpu.findall("*/*")
        if "_reason_" in it.tag and "slowdown" in it.tag and it.text in ("Active", "Not Active")
    }
    reset = word(gpu.findtext("gpu_reset_status/reset_required"))
    action = word(gpu.findtext("gpu_recovery_action"))
    rows = [gpu.findtext(f"remapped_rows/remapped_row_{it}") for it in ("pending", "failure")]
    return Accelerator(
        vendor="NVIDIA",
        id=name,
        model=word(gpu.findtext("product_name")),
        driver=driver,
        address=pci.address(gpu.get("id")),
        firmware=word(gpu.findtext("vbios_version")),
        health=("row remapping pending or failed" if "Yes" in rows else None)
        or {"None": "OK"}.get(action or "", action)
        or {"No": "OK", "Yes": "reset required"}.get(reset or ""),
        memory=whole(gpu.findtext("fb_memory_usage/total"), 1 << 20),
        memory_used=whole(gpu.findtext("fb_memory_usage/used"), 1 << 20),
        use=number(gpu.findtext("utilization/gpu_util"), 0.01),
        power=first("power_draw", "average_power_draw", "instant_power_draw"),
        power_limit=first("current_power_limit", "power_limit"),
        temperature=number(gpu.findtext("temperature/gpu_temp")),
        ecc_uncorrected=sum(filter(None, errors)) if set(errors) - {None} else None,
        throttled=[name for name, it in reasons.items() if it == "Active"] if reasons else None,
    )


def _link(gpu: ElementTree.Element) -> PcieLink:
    def speed(tag: str) -> float | None:
        return _GENERATIONS.get(whole(gpu.findtext(f".//{tag}")) or 0)

    return PcieLink(
        pci.address(gpu.get("id")) or "",
        "accelerator",
        width=pci.lanes(gpu.findtext(".//current_link_width")),
        max_width=pci.lanes(gpu.findtext(".//max_link_width")),
        speed=speed("current_link_gen"),
        max_speed=speed("max_device_link_gen") or speed("max_link_gen"),
        port_speed=speed("max_host_link_gen"),
    )


def nvlink(text: str) -> Host | None:
    _, *parts = re.split(r"^\s*GPU (\d+): .*UUID.*$", text, flags=re.M)
    found = []
    for card, body in zip(parts[::2], parts[1::2], strict=True):
        # A card whose links are all down prints a sentence in their place.
        for state in re.findall(r"Link \d+: (.*)", body) or re.findall(r"links are (in)", body):
            bandwidth = number(state, 1e9)
            found.append(CardLink(card, bool(bandwidth), bandwidth))
    linked = {it.card for it in found}
    silent = [CardLink(card, False) for card in parts[::2] if card not in linked]
    return Host(card_links=found + silent) if found else None


def gdscheck(text: str) -> Host | None:
    if "GDS release version" not in text:
        return None
    supported = re.findall(r"^[ \t]*(\w[\w ]*?) *: Supported *$", text, re.M)
    return Host(gds=Gds("Platform verification succeeded" in text, supported))
