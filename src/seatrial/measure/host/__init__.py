"""The machine's inventory. What cannot be read is unknown, never zero."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from seatrial.evidence.host import Host, over_all
from seatrial.measure.host import capture, outputs
from seatrial.measure.host.capture import versions

__all__ = ["inspect", "readings", "snapshot", "versions"]

_READING_TIMEOUT = 5


def inspect(paths: Sequence[Path] = (), root: Path = Path("/")) -> Host:
    """`root` is where /proc and /sys are found."""
    return outputs.combine(capture.take(paths, root))


def readings() -> dict[str, float]:
    """What the cards say now, within about 5 s. A value that any card lacks is left out."""
    cards = outputs.cards(capture.card_tools(), _READING_TIMEOUT).accelerators or []
    found = {
        "accelerators.memory_used": over_all(sum, [card.memory_used for card in cards]),
        "accelerators.temperature": over_all(max, [card.temperature for card in cards]),
        "accelerators.ecc_uncorrected": over_all(sum, [card.ecc_uncorrected for card in cards]),
    }
    return {name: value for name, value in found.items() if value is not None}


def snapshot() -> dict[str, str]:
    """Counters and the cards' state, for whoever must work out why a gate did not pass."""
    found = {}
    for name in ["diskstats", "meminfo", "loadavg", "net/dev", "pressure/io", "pressure/cpu"]:
        with suppress(OSError):
            found[name.replace("/", "-")] = Path("/proc", name).read_text()
    return found | capture.run(capture.card_tools(), _READING_TIMEOUT).outputs
