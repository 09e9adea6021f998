"""Rules on the way from a card to its NIC and its drive."""

from seatrial.evidence.host import Host, PcieLink
from seatrial.judge.audit.finding import Finding, Findings, Status, some, unchecked

_BUSY = 0.5


def _with_role(host: Host, role: str) -> list[PcieLink]:
    return [link for link in host.links or [] if link.role == role]


def _cards_behind(host: Host, link: PcieLink) -> list[str]:
    cards = _with_role(host, "accelerator")
    return [it.address for it in cards if link.address in [it.address, *it.above]]


def _shortfall(host: Host, link: PcieLink, has: float, port: float | None) -> tuple[Status, str]:
    """Servers put boot drives and management ports in small slots on purpose, but not cards."""
    if port is None or has < port:
        return "fail", "Reseat it, and check its riser, cable and the slot's BIOS settings."
    status: Status = "fail" if _cards_behind(host, link) else "warn"
    return status, "Its slot offers no more. Move it to one that does."


def unseen(host: Host) -> Findings:
    """Cards that a tool lists and the tree lacks, of which no rule here can say anything."""
    # Less the function, by which alone the partitions of a card differ.
    slots = {link.address[:-2] for link in _with_role(host, "accelerator")}
    absent = [
        f"card {card.id}"
        for card in host.accelerators or []
        if not slots or (card.address and card.address[:-2] not in slots)
    ]
    yield from unchecked("The place on the bus", absent, "Inspect the host, and not a guest.")


def pcie_width(host: Host) -> Findings:
    for link in host.links or []:
        if link.width and link.max_width and link.width < link.max_width:
            status, fix = _shortfall(host, link, link.width, link.port_width)
            lanes = f"{link.width} of its {link.max_width} PCIe lanes"
            yield Finding(status, f"The {link.role} at {link.address} has {lanes}.", fix)
    silent = [it.address for it in host.links or [] if not (it.width and it.max_width)]
    yield from unchecked("The PCIe width", silent, "Inspect the host, and not a guest.")


def pcie_speed(host: Host) -> Findings:
    busy = {card.address for card in host.accelerators or [] if (card.use or 0) >= _BUSY}
    resting = []
    for link in host.links or []:
        if link.speed and link.max_speed and link.speed < link.max_speed:
            cards = _cards_behind(host, link)
            slow_slot = link.port_speed and link.port_speed < link.max_speed
            if cards and not slow_slot and not busy.intersection(cards):
                resting.append(f"{link.address} ({link.speed:g} of {link.max_speed:g} GT/s)")
                continue
            speed = link.port_speed if cards and slow_slot else None
            status, fix = _shortfall(host, link, speed or link.speed, link.port_speed)
            speeds = f"{link.speed:g} of its {link.max_speed:g} GT/s"
            yield Finding(status, f"The {link.role} at {link.address} runs at {speeds}.", fix)
    fix = "Idle cards slow their links to save power. Inspect again under load."
    yield from unchecked("The speed under load", resting, fix)
    silent = [it.address for it in host.links or [] if not (it.speed and it.max_speed)]
    yield from unchecked("The PCIe speed", silent, "Inspect the host, and not a guest.")


def numa(host: Host) -> Findings:
    cards = _with_role(host, "accelerator")
    if not cards or len(host.numa or ()) == 1:
        return
    # A management port beside the card is no use to it.
    fastest = max((nic.speed or 0 for nic in host.nics or []), default=0)
    slow = {nic.address for nic in host.nics or [] if fastest and (nic.speed or 0) < fastest / 4}
    for role in ["network card", "NVMe drive"]:
        nodes = {it.numa for it in _with_role(host, role) if it.address not in slow} - {None}
        if far := [it.address for it in cards if nodes and it.numa not in {*nodes, None}]:
            yield Finding(
                "warn",
                f"No {role} is on the NUMA node of the cards at {some(far)}.",
                f"Move a {role} to that socket, or their traffic crosses between CPUs.",
            )
    yield from unchecked("The NUMA node", [it.address for it in cards if it.numa is None])


def acs(host: Host) -> Findings:
    if not _with_role(host, "accelerator"):
        return
    devices = [link for link in host.links or [] if link.role != "switch"]
    for link in devices:
        if link.redirecting:
            yield Finding(
                "warn",
                f"ACS on {some(link.redirecting)} sends the peer traffic of the {link.role} at "
                f"{link.address} through the CPU.",
                "Unless it is passed to a virtual machine, switch ACS off in the BIOS.",
            )
    silent = [it.address for it in devices if it.redirecting is None]
    yield from unchecked("ACS", silent, "Only root may read it.")


def iommu(host: Host) -> Findings:
    cards = _with_role(host, "accelerator")
    if translated := [it.address for it in cards if it.iommu not in (None, "off", "identity")]:
        evidence = f"The IOMMU translates the traffic of the cards at {some(translated)}."
        yield Finding("warn", evidence, "Boot with iommu=pt, unless the vendor says otherwise.")
    yield from unchecked("The IOMMU's mode", [it.address for it in cards if it.iommu is None])
