"""Recognises each tool's output by its content, and joins what they say into one inventory."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from msgspec import structs

from seatrial.errors import BadInput
from seatrial.evidence.host import Accelerator, Host
from seatrial.measure import tools
from seatrial.measure.host import amd, capture, network, nvidia, nvme, pci, sysfs, tables, topology

_JSON_READERS: list[Callable[[Any], Host | None]] = [
    sysfs.saved,
    nvidia.nvml,
    amd.amd_smi,
    amd.xgmi,
    amd.rocm_smi,
    nvme.listing,
]
_TEXT_READERS: list[Callable[[str], Host | None]] = [
    nvidia.xml,
    nvidia.nvlink,
    nvidia.gdscheck,
    topology.matrix,
    pci.lspci,
    network.ibstat,
    network.rdma_link,
    tables.read,
]
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, ParseError)
_APART = "Save each command's output in a file of its own"
_SUPPORTED = (
    "Seatrial reads nvidia-smi -q -x, amd-smi static or metric, rocm-smi --json, npu-smi info, the "
    "plain table of other vendors' tools, and more: docs/hardware.md lists them all, and shows "
    "how to add a template."
)


def saved(source: Path) -> Host:
    host = combine(capture.load(source))
    if host == Host(unread=host.unread):
        cause = next(iter(host.unread.values()), "it has no files")
        raise BadInput(f"{source}: {cause}. {_SUPPORTED}")
    return host


def cards(commands: dict[str, list[str]], timeout: float, root: Path = Path("/")) -> Host:
    """The accelerators alone, which is quicker than a whole inventory."""
    found = capture.run(commands, timeout)
    if (host := combine(found)).unread:
        tree = sysfs.Tree.live(root, [], {})
        sysfs.read(tree)
        found.outputs["sysfs"] = tree.dump()
        return combine(found)
    return host


def combine(found: capture.Capture) -> Host:
    host = Host(unread=dict(found.failures))
    # The kernel's view comes first, so that the tools add to its devices.
    for name, text in sorted(found.outputs.items(), key=lambda it: it[0] != "sysfs"):
        try:
            _merge(host, parse(text, name))
        except BadInput as error:
            host.unread[name] = str(error).rstrip(".")
        except _MALFORMED as error:
            host.unread[name] = f"this output is cut short, or laid out in a new way ({error})"
    silent = any(name.startswith("cards-") for name in host.unread)
    on_bus = [link for link in host.links or [] if link.role == "accelerator"]
    if silent and host.accelerators:
        # A vendor's tool may be installed with none of its cards. Only the bus can tell.
        described = {card.address for card in host.accelerators}
        if not on_bus or any(link.address not in described for link in on_bus):
            host.accelerators = None
    elif host.accelerators is None and host.disks is not None and not (silent or on_bus):
        host.accelerators = []  # Only sysfs lists disks, and only it is sure to show the whole bus.
    return host


def parse(text: str, name: str = "") -> Host:
    """`name` tells which device is meant where the output does not say."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).replace("\xa0", " ")
    if tools.several_json(text):
        raise BadInput(f"it holds several JSON documents. {_APART}")
    if (value := tools.json_in(text)) is not None:
        found = next(filter(None, (read(value) for read in _JSON_READERS)), None)
        found = found or nvme.smart_log(value, name)
    else:
        found = next(filter(None, (read(text) for read in _TEXT_READERS)), None)
        found = found or amd.amd_smi_text(text) or network.pfc(text, name)
    if not found:
        raise BadInput("this is not the whole output of a tool that Seatrial knows")
    names = [f"card {it.id}" for it in found.accelerators or []]
    names += [f"port {it.name}" for it in found.rdma or []]
    if twice := [device for device, count in Counter(names).items() if count > 1]:
        raise BadInput(f"it lists {twice[0]} twice. {_APART}")
    return found


def _merge(host: Host, part: Host) -> None:
    for name, new in structs.asdict(part).items():
        old = getattr(host, name)
        if old is None or new is None:
            setattr(host, name, new if old is None else old)
        elif isinstance(old, dict):
            setattr(host, name, new | old)
        elif isinstance(old, list) and name != "card_links":
            earlier = {_identity(it): it for it in reversed(old)}
            cards = [it for it in old if isinstance(it, Accelerator)]
            for device in new:
                if twin := _same_card(cards, device) if cards else earlier.get(_identity(device)):
                    for key, value in structs.asdict(device).items():
                        if getattr(twin, key) is None:
                            setattr(twin, key, value)
                else:
                    old.append(device)


def _identity(device: Any) -> object:
    return device.name if hasattr(device, "name") else device.address


def _same_card(cards: list[Accelerator], card: Accelerator) -> Accelerator | None:
    """By address where both have one, since tools number cards in different orders."""
    for it in cards:
        by_id = (it.vendor, it.id) == (card.vendor, card.id)
        if it.address == card.address if it.address and card.address else by_id:
            return it
    return None
