"""The PCIe tree, from the kernel's files or from `lspci -vvv`."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from seatrial.evidence.host import Host, PcieLink
from seatrial.measure.tools import number, whole

ADDRESS = re.compile(r"\b([0-9a-f]{2,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\b", re.I)
_ROLES = {
    **dict.fromkeys(["0302", "0380", "0b40", "1200"], "accelerator"),
    **dict.fromkeys(["0200", "0207"], "network card"),
    "0108": "NVMe drive",
}
_DISPLAY_CLASS, _GPU_VENDORS = "0300", {"10de", "1002", "1ed5"}
_QUICKASSIST = ("0b40", "8086")  # A co-processor in many Xeons, and no accelerator of ours.
_LSPCI_CLASSES = {
    "3D controller": "0302",
    "Display controller": "0380",
    "Co-processor": "0b40",
    "Processing accelerators": "1200",
    "VGA compatible controller": "0300",
    "Ethernet controller": "0200",
    "Infiniband controller": "0207",
    "Non-Volatile memory controller": "0108",
}
_LSPCI_VENDORS = {"NVIDIA": "10de", "Advanced Micro": "1002", "Intel": "8086", "Moore": "1ed5"}
_EXTENDED, _ACS, _REDIRECTS = 0x100, 0x000D, 0b1100


@dataclass
class Function:
    link: PcieLink
    redirects: bool | None = None


def address(text: object) -> str | None:
    """As the kernel writes it. Tools differ in letter case and in the width of the domain."""
    match = ADDRESS.search(str(text))
    return f"{int(match[1], 16):04x}:{match[2].lower()}" if match else None


def role(kind: str, vendor: str | None) -> str:
    if kind == _DISPLAY_CLASS and vendor in _GPU_VENDORS:
        return "accelerator"
    return "" if (kind, vendor) == _QUICKASSIST else _ROLES.get(kind, "")


def lanes(text: object) -> int | None:
    """Virtual functions report 0, and some devices 255."""
    return count if (count := whole(text)) and count <= 32 else None


def redirects(config: bytes) -> bool | None:
    """Walks the extended capabilities, which only root may read, to the ACS control word."""
    if len(config) <= _EXTENDED:
        return None
    offset = _EXTENDED
    for _ in range(len(config) // 4):  # A damaged list may loop.
        header = int.from_bytes(config[offset : offset + 4], "little")
        if header & 0xFFFF == _ACS:
            return bool(int.from_bytes(config[offset + 6 : offset + 8], "little") & _REDIRECTS)
        if (offset := header >> 20 & 0xFFC) < _EXTENDED:
            return False
    return None


def links(functions: dict[str, Function]) -> list[PcieLink]:
    """The devices that matter and the switches above them, since any link can be the narrow one.

    From the root port down, bridges alternate: a port, a switch's own link, one of its ports.
    """
    found = {}
    for device in [it.link for it in functions.values() if it.link.role]:
        for switch in filter(None, map(functions.get, device.above[1::2])):
            found[switch.link.address] = replace(switch.link, role="switch")
        ports = {it: it in functions and functions[it].redirects for it in device.above[2::2]}
        if None not in ports.values():
            device.redirecting = [port for port, on in ports.items() if on]
        found[device.address] = device
    for link in found.values():
        if link.above and (port := functions.get(link.above[-1])):
            link.port_width, link.port_speed = port.link.max_width, port.link.max_speed
    return sorted(found.values(), key=lambda link: link.address)


def lspci(text: str) -> Host | None:
    _, *parts = re.split(r"^((?:[0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) ", text, flags=re.M)
    functions, bridges = {}, {}
    for given, body in zip(parts[::2], parts[1::2], strict=True):
        name = given if given.count(":") == 2 else f"0000:{given}"
        functions[name] = _function(name, body)
        if bus := re.search(r"secondary=(?!00)(\w\w)", body):
            bridges[f"{name[:4]}:{bus[1]}"] = name
    for name, function in functions.items():
        while (name := bridges.get(name[:7], "")) and name not in function.link.above:
            function.link.above.insert(0, name)
    found = links(functions)
    if "Capabilities: [100" not in text:  # Without -vvv and root, neither bridges nor ACS show.
        found = [replace(link, redirecting=None) for link in found]
    return Host(links=found) if found else None


def _function(name: str, body: str) -> Function:
    def field(pattern: str) -> str | None:
        match = re.search(pattern, body)
        return match[1] if match else None

    kind, _, maker = body.partition("\n")[0].partition(": ")
    vendor = next((it for start, it in _LSPCI_VENDORS.items() if maker.startswith(start)), None)
    link = PcieLink(
        name,
        role(_LSPCI_CLASSES.get(kind.partition(" [")[0], ""), vendor),
        width=lanes(field(r"LnkSta:.*Width x(\d+)")),
        max_width=lanes(field(r"LnkCap:.*Width x(\d+)")),
        speed=number(field(r"LnkSta:.*Speed (\S+)GT")),
        max_speed=number(field(r"LnkCap:.*Speed (\S+)GT")),
        vendor=vendor,
        numa=whole(field(r"NUMA node: (\d+)")),
    )
    return Function(link, bool(field(r"ACSCtl:.*(ReqRedir|CmpltRedir)\+")))
