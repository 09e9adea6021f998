"""Rules on the cards and the links between them."""

import re
from collections import Counter

from seatrial.evidence.host import Host
from seatrial.judge.audit.finding import Finding, Findings, card_name, unchecked
from seatrial.phrase import Phrase, some

_HEALTHY = {"ok", "available", "normal", "good", "healthy"}
_THROUGH_PCIE = {"SYS", "NODE", "PHB", "PXB", "PIX", "PCIE", "SOC", "ETH"}
_DIRECT = re.compile(r"NV\d+|XGMI|HCCS(_SW)?|SIO|MX", re.I)
_MEMORY_TOLERANCE = 0.02  # Like cards reserve slightly different amounts.
_ALIKE = {
    "model": Phrase("model"),
    "driver": Phrase("driver"),
    "firmware": Phrase("firmware"),
    "memory_type": Phrase("memory type"),
    "power_limit": Phrase("power limit"),
}
_RESEAT = Phrase("Reset it, and if that does not help have it reseated or replaced.")


def peers(row: dict[str, str]) -> list[str]:
    """The kinds of a card's direct connections to others."""
    return sorted(kind for kind in row.values() if _DIRECT.fullmatch(kind))


def unknown_links(host: Host) -> list[str]:
    """Words of the matrix that name no known connection, such as rocm-smi's XXXX."""
    kinds = {kind for row in (host.topology or {}).values() for kind in row.values()}
    return sorted(it for it in kinds if not (_DIRECT.fullmatch(it) or it.upper() in _THROUGH_PCIE))


def working_links(host: Host) -> dict[str, int]:
    ports = host.card_links or []
    up = Counter(port.card for port in ports if port.up)
    return {port.card: up[port.card] for port in ports}


def cards(host: Host) -> Findings:
    listed = host.accelerators or []
    for card in listed:
        if card.health and card.health.lower() not in _HEALTHY:
            yield Finding(
                "fail",
                Phrase('Card {id} gives its health as "{health}".', id=card.id, health=card.health),
                _RESEAT,
            )
    yield from unchecked(Phrase("Health"), [card_name(it) for it in listed if not it.health])
    if (host.cards_attached or 0) > len(listed):
        yield Finding(
            "fail",
            Phrase(
                "The driver counts {counted} cards, and describes {described}.",
                counted=host.cards_attached,
                described=len(listed),
            ),
            Phrase(
                "Look for its errors in dmesg. If the tool was asked about one card, ask about all."
            ),
        )
    on_bus = [link for link in host.links or [] if link.role == "accelerator"]
    addresses = {card.address for card in listed}
    if len(on_bus) > len(listed):
        makers = {link.vendor for link in on_bus if link.address in addresses or None in addresses}
        for link in on_bus if None not in addresses else on_bus[:1]:
            if link.address not in addresses:
                where = (
                    Phrase("the one at {address}", address=link.address)
                    if None not in addresses
                    else Phrase("some")
                )
                yield Finding(
                    "fail" if link.vendor in makers else "unchecked",
                    Phrase(
                        "The bus has {count} accelerators, and no tool lists {which}.",
                        count=len(on_bus),
                        which=where,
                    ),
                    Phrase(
                        "Look for its driver's errors in dmesg. In a container, pass every card in."
                    ),
                )


def siblings(host: Host) -> Findings:
    listed = host.accelerators or []
    fix = Phrase(
        "Have the supplier make them alike: a job on all cards runs at the pace of the least."
    )
    for fact, words in _ALIKE.items():
        # Not by id, since each vendor has a card 0.
        values = [(card.id, it) for card in listed if (it := getattr(card, fact)) is not None]
        for usual, _ in Counter(it for _, it in values).most_common(1):
            odd: list[str] = [
                Phrase("card {id} has {value}", id=name, value=it)
                for name, it in values
                if it != usual
            ]
            if odd:
                yield Finding(
                    "fail",
                    Phrase(
                        "The usual {fact} is {usual}, but {odd}.",
                        fact=words,
                        usual=usual,
                        odd=some(odd),
                    ),
                    fix,
                )
    most = max((card.memory or 0 for card in listed), default=0)
    for card in listed:
        if card.memory and card.memory < most * (1 - _MEMORY_TOLERANCE):
            evidence = Phrase(
                "Card {id} has {size:,} MiB, and another has {most:,}.",
                id=card.id,
                size=card.memory >> 20,
                most=most >> 20,
            )
            yield Finding("fail", evidence, fix)
    silent = [card_name(it) for it in listed if not (it.model and it.memory)]
    yield from unchecked(Phrase("The model or memory"), silent if listed[1:] else [])


def ecc(host: Host) -> Findings:
    listed = host.accelerators or []
    for card in listed:
        if card.ecc_uncorrected:
            evidence = Phrase(
                "Card {id} has {count} uncorrected memory errors.",
                id=card.id,
                count=card.ecc_uncorrected,
            )
            yield Finding("fail", evidence, Phrase("Have it replaced."))
    if host.memory_uncorrected:
        evidence = Phrase(
            "Host memory has {count} uncorrected errors.", count=host.memory_uncorrected
        )
        yield Finding(
            "fail", evidence, Phrase("Find the module with ras-mc-ctl, and have it replaced.")
        )
    silent = [card_name(it) for it in listed if it.ecc_uncorrected is None]
    yield from unchecked(
        Phrase("The count of ECC errors"), silent, Phrase("Switch ECC on where it is off.")
    )


def throttling(host: Host) -> Findings:
    listed = host.accelerators or []
    for card in listed:
        if card.throttled:
            evidence = Phrase(
                "Card {id} is held back: {causes}.", id=card.id, causes=", ".join(card.throttled)
            )
            yield Finding("fail", evidence, Phrase("Check its cooling and its power supply."))
    yield from unchecked(
        Phrase("Throttling"), [card_name(it) for it in listed if it.throttled is None]
    )


def card_links(host: Host) -> Findings:
    fix = Phrase(
        "Reset the cards and any fabric manager, then have the baseboard or bridges checked."
    )
    if host.topology is None and not host.card_links:
        if host.accelerators is None or host.accelerators[1:]:
            yield Finding("unchecked", Phrase("No tool describes the links between cards."))
        return
    direct = {card: peers(row) for card, row in (host.topology or {}).items()}
    for usual, _ in Counter(map(tuple, direct.values())).most_common(1):
        for card, kinds in direct.items():
            if tuple(kinds) != usual:
                has, rest = (" ".join(it) or Phrase("no direct links") for it in (kinds, usual))
                yield Finding(
                    "fail",
                    Phrase(
                        "Card {id} has {links}, and most have {usual}.",
                        id=card,
                        links=has,
                        usual=rest,
                    ),
                    fix,
                )
    yield from unchecked(Phrase("The kind of link"), unknown_links(host))
    ports, working = host.card_links or [], working_links(host)
    fastest = max((port.bandwidth or 0 for port in ports), default=0)
    for card, count in working.items():
        own = [port for port in ports if port.card == card]
        if count < len(own) and (count or working.keys() != {card}):
            # Boards that were never bridged have every link down, and that may be as ordered.
            evidence = Phrase(
                "Card {id} has {down} of its links down, and {up} up.",
                id=card,
                down=len(own) - count,
                up=count,
            )
            yield Finding("fail" if any(working.values()) else "warn", evidence, fix)
        elif count < max(working.values()) or any(
            (it.bandwidth or fastest) < fastest for it in own
        ):
            yield Finding(
                "fail", Phrase("Card {id} has fewer or slower links than another.", id=card), fix
            )
    for described in (len(direct), len(working)):
        if 0 < described < (total := len(host.accelerators or [])):
            yield Finding(
                "unchecked",
                Phrase(
                    "The links of only {count} of {total} cards are known.",
                    count=described,
                    total=total,
                ),
            )
