"""From an inventory to its metrics."""

from collections.abc import Iterator

from seatrial.evidence.host import Host
from seatrial.judge.samples import Tally


def tally(host: Host) -> Tally:
    values: dict[str, float] = {"cpu.count": host.cpu_count, "memory.total": host.memory}
    values["audit.failures"] = sum(link.width < link.max_width for link in host.links)
    if (cards := host.accelerators) is not None:
        values["accelerators.count"] = len(cards)
        if cards and all(card.memory for card in cards):
            values["accelerators.memory"] = min(card.memory or 0 for card in cards)
    return Tally(values, {"accelerators.model": [card.model for card in cards or []]})


def caveats(host: Host) -> Iterator[str]:
    if host.accelerators is None:
        yield "Accelerators are present, but nvidia-smi cannot describe them."
    for link in host.links:
        if link.width < link.max_width:
            lanes = f"{link.width} of its {link.max_width} PCIe lanes"
            yield f"The {link.role} at {link.address} has {lanes}."
