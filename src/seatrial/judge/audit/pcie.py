"""Rules on the way from a card to its NIC and its drive."""

from seatrial.evidence.host import Host, PcieLink
from seatrial.judge.audit.finding import Finding, Findings, Status, card_name, unchecked
from seatrial.phrase import Phrase, some, term

_BUSY = 0.5
_ON_THE_HOST = Phrase("Inspect the host, and not a guest.")


def _with_role(host: Host, role: str) -> list[PcieLink]:
    return [link for link in host.links or [] if link.role == role]


def _the(link: PcieLink) -> str:
    return Phrase("The {role} at {address}", role=term(link.role), address=link.address)


def _cards_behind(host: Host, link: PcieLink) -> list[str]:
    cards = _with_role(host, "accelerator")
    return [it.address for it in cards if link.address in [it.address, *it.above]]


def _shortfall(host: Host, link: PcieLink, has: float, port: float | None) -> tuple[Status, str]:
    """Servers put boot drives and management ports in small slots on purpose, but not cards."""
    if port is None or has < port:
        return "fail", Phrase("Reseat it, and check its riser, cable and the slot's BIOS settings.")
    status: Status = "fail" if _cards_behind(host, link) else "warn"
    return status, Phrase("Its slot offers no more. Move it to one that does.")


def unseen(host: Host) -> Findings:
    """Cards that a tool lists and the tree lacks, of which no rule here can say anything."""
    # Less the function, by which alone the partitions of a card differ.
    slots = {link.address[:-2] for link in _with_role(host, "accelerator")}
    absent = [
        card_name(card)
        for card in host.accelerators or []
        if not slots or (card.address and card.address[:-2] not in slots)
    ]
    yield from unchecked(Phrase("The place on the bus"), absent, _ON_THE_HOST)


def pcie_width(host: Host) -> Findings:
    for link in host.links or []:
        if link.width and link.max_width and link.width < link.max_width:
            status, fix = _shortfall(host, link, link.width, link.port_width)
            evidence = Phrase(
                "{device} has {width} of its {most} PCIe lanes.",
                device=_the(link),
                width=link.width,
                most=link.max_width,
            )
            yield Finding(status, evidence, fix)
    silent = [it.address for it in host.links or [] if not (it.width and it.max_width)]
    yield from unchecked(Phrase("The PCIe width"), silent, _ON_THE_HOST)


def pcie_speed(host: Host) -> Findings:
    busy = {card.address for card in host.accelerators or [] if (card.use or 0) >= _BUSY}
    resting: list[str] = []
    for link in host.links or []:
        if link.speed and link.max_speed and link.speed < link.max_speed:
            cards = _cards_behind(host, link)
            slow_slot = link.port_speed and link.port_speed < link.max_speed
            if cards and not slow_slot and not busy.intersection(cards):
                resting.append(
                    Phrase(
                        "{address} ({speed:g} of {most:g} GT/s)",
                        address=link.address,
                        speed=link.speed,
                        most=link.max_speed,
                    )
                )
                continue
            speed = link.port_speed if cards and slow_slot else None
            status, fix = _shortfall(host, link, speed or link.speed, link.port_speed)
            evidence = Phrase(
                "{device} runs at {speed:g} of its {most:g} GT/s.",
                device=_the(link),
                speed=link.speed,
                most=link.max_speed,
            )
            yield Finding(status, evidence, fix)
    fix = Phrase("Idle cards slow their links to save power. Inspect again under load.")
    yield from unchecked(Phrase("The speed under load"), resting, fix)
    silent = [it.address for it in host.links or [] if not (it.speed and it.max_speed)]
    yield from unchecked(Phrase("The PCIe speed"), silent, _ON_THE_HOST)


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
                Phrase(
                    "No {role} is on the NUMA node of the cards at {cards}.",
                    role=term(role),
                    cards=some(far),
                ),
                Phrase(
                    "Move a {role} to that socket, or their traffic crosses between CPUs.",
                    role=term(role),
                ),
            )
    yield from unchecked(Phrase("The NUMA node"), [it.address for it in cards if it.numa is None])


def acs(host: Host) -> Findings:
    if not _with_role(host, "accelerator"):
        return
    devices = [link for link in host.links or [] if link.role != "switch"]
    for link in devices:
        if link.redirecting:
            yield Finding(
                "warn",
                Phrase(
                    "ACS on {ports} sends the peer traffic of the {role} at {address} "
                    "through the CPU.",
                    ports=some(link.redirecting),
                    role=term(link.role),
                    address=link.address,
                ),
                Phrase("Unless it is passed to a virtual machine, switch ACS off in the BIOS."),
            )
    silent = [it.address for it in devices if it.redirecting is None]
    yield from unchecked("ACS", silent, Phrase("Only root may read it."))


def iommu(host: Host) -> Findings:
    cards = _with_role(host, "accelerator")
    if translated := [it.address for it in cards if it.iommu not in (None, "off", "identity")]:
        evidence = Phrase(
            "The IOMMU translates the traffic of the cards at {cards}.", cards=some(translated)
        )
        yield Finding(
            "warn", evidence, Phrase("Boot with iommu=pt, unless the vendor says otherwise.")
        )
    yield from unchecked(
        Phrase("The IOMMU's mode"), [it.address for it in cards if it.iommu is None]
    )
