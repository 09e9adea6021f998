"""Rules on the cards and the links between them."""

import re
from collections import Counter

from seatrial.evidence.host import Host
from seatrial.judge.audit.finding import Finding, Findings, some, unchecked

_HEALTHY = {"ok", "available", "normal", "good", "healthy"}
_THROUGH_PCIE = {"SYS", "NODE", "PHB", "PXB", "PIX", "PCIE", "SOC", "ETH"}
_DIRECT = re.compile(r"NV\d+|XGMI|HCCS(_SW)?|SIO|MX", re.I)
_MEMORY_TOLERANCE = 0.02  # Like cards reserve slightly different amounts.
_RESEAT = "Reset it, and if that does not help have it reseated or replaced."


def peers(row: dict[str, str]) -> list[str]:
    """The kinds of a card's direct connections to others."""
    return sorted(kind for kind in row.values() if _DIRECT.fullmatch(kind))


def unknown_links(host: Host) -> list[str]:
    """Words of the matrix that name no known connection, such as rocm-smi's XXXX."""
    kinds = {kind for row in (host.topology or {}).values() for kind in row.values()}
    return sorted(it for it in kinds if not (_DIRECT.fullmatch(it) or it.upper() in _THROUGH_PCIE))


def working_links(host: Host) -> dict[str, int]:
    ports = host.card_links or []
    return {it.card: sum(port.up for port in ports if port.card == it.card) for it in ports}


def cards(host: Host) -> Findings:
    listed = host.accelerators or []
    for card in listed:
        if card.health and card.health.lower() not in _HEALTHY:
            yield Finding("fail", f'Card {card.id} gives its health as "{card.health}".', _RESEAT)
    yield from unchecked("Health", [f"card {it.id}" for it in listed if not it.health])
    if (host.cards_attached or 0) > len(listed):
        yield Finding(
            "fail",
            f"The driver counts {host.cards_attached} cards, and describes {len(listed)}.",
            "Look for its errors in dmesg. If the tool was asked about one card, ask about all.",
        )
    on_bus = [link for link in host.links or [] if link.role == "accelerator"]
    addresses = {card.address for card in listed}
    if len(on_bus) > len(listed):
        makers = {link.vendor for link in on_bus if link.address in addresses or None in addresses}
        for link in on_bus if None not in addresses else on_bus[:1]:
            if link.address not in addresses:
                where = f"the one at {link.address}" if None not in addresses else "some"
                yield Finding(
                    "fail" if link.vendor in makers else "unchecked",
                    f"The bus has {len(on_bus)} accelerators, and no tool lists {where}.",
                    "Look for its driver's errors in dmesg. In a container, pass every card in.",
                )


def siblings(host: Host) -> Findings:
    listed = host.accelerators or []
    fix = "Have the supplier make them alike: a job on all cards runs at the pace of the least."
    for fact in ["model", "driver", "firmware", "memory_type", "power_limit"]:
        values = {card.id: it for card in listed if (it := getattr(card, fact)) is not None}
        for usual, _ in Counter(values.values()).most_common(1):
            if odd := [f"card {name} has {it}" for name, it in values.items() if it != usual]:
                name = fact.replace("_", " ")
                yield Finding("fail", f"The usual {name} is {usual}, but {some(odd)}.", fix)
    most = max((card.memory or 0 for card in listed), default=0)
    for card in listed:
        if card.memory and card.memory < most * (1 - _MEMORY_TOLERANCE):
            sizes = f"{card.memory >> 20:,} MiB, and another has {most >> 20:,}"
            yield Finding("fail", f"Card {card.id} has {sizes}.", fix)
    silent = [f"card {it.id}" for it in listed if not (it.model and it.memory)]
    yield from unchecked("The model or memory", silent if listed[1:] else [])


def ecc(host: Host) -> Findings:
    listed = host.accelerators or []
    for card in listed:
        if card.ecc_uncorrected:
            evidence = f"Card {card.id} has {card.ecc_uncorrected} uncorrected memory errors."
            yield Finding("fail", evidence, "Have it replaced.")
    if host.memory_uncorrected:
        evidence = f"Host memory has {host.memory_uncorrected} uncorrected errors."
        yield Finding("fail", evidence, "Find the module with ras-mc-ctl, and have it replaced.")
    silent = [f"card {it.id}" for it in listed if it.ecc_uncorrected is None]
    yield from unchecked("The count of ECC errors", silent, "Switch ECC on where it is off.")


def throttling(host: Host) -> Findings:
    listed = host.accelerators or []
    for card in listed:
        if card.throttled:
            evidence = f"Card {card.id} is held back: {', '.join(card.throttled)}."
            yield Finding("fail", evidence, "Check its cooling and its power supply.")
    yield from unchecked("Throttling", [f"card {it.id}" for it in listed if it.throttled is None])


def card_links(host: Host) -> Findings:
    fix = "Reset the cards and any fabric manager, then have the baseboard or bridges checked."
    if host.topology is None and not host.card_links:
        if host.accelerators is None or host.accelerators[1:]:
            yield Finding("unchecked", "No tool describes the links between cards.")
        return
    direct = {card: peers(row) for card, row in (host.topology or {}).items()}
    for usual, _ in Counter(map(tuple, direct.values())).most_common(1):
        for card, kinds in direct.items():
            if tuple(kinds) != usual:
                has, rest = (" ".join(it) or "no direct links" for it in (kinds, usual))
                yield Finding("fail", f"Card {card} has {has}, and most have {rest}.", fix)
    yield from unchecked("The kind of link", unknown_links(host))
    ports, working = host.card_links or [], working_links(host)
    fastest = max((port.bandwidth or 0 for port in ports), default=0)
    for card, count in working.items():
        own = [port for port in ports if port.card == card]
        if count < len(own) and (count or working.keys() != {card}):
            # Boards that were never bridged have every link down, and that may be as ordered.
            evidence = f"Card {card} has {len(own) - count} of its links down, and {count} up."
            yield Finding("fail" if any(working.values()) else "warn", evidence, fix)
        elif count < max(working.values()) or any(
            (it.bandwidth or fastest) < fastest for it in own
        ):
            yield Finding("fail", f"Card {card} has fewer or slower links than another.", fix)
    for described in (len(direct), len(working)):
        if 0 < described < (total := len(host.accelerators or [])):
            yield Finding("unchecked", f"The links of only {described} of {total} cards are known.")
