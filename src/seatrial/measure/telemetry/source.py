"""What a source of telemetry is, and how its counters become rates."""

from collections.abc import Callable
from dataclasses import dataclass, field

from seatrial.evidence.telemetry import Sample, Values

Key = tuple[str, str]
"""A signal and a device."""


@dataclass
class Raw:
    gauges: dict[Key, float | None] = field(default_factory=dict)
    counters: dict[Key, float] = field(default_factory=dict)
    wraps: dict[Key, float] = field(default_factory=dict)
    """For counters that are known to start again, the value at which they do."""
    faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    name: str
    read: Callable[[], Raw]
    period: float = 0
    """The least time between readings, for a source that is costly."""
    derive: Callable[[Values], None] | None = None
    """Turns rates into the signals that are ratios of them."""


def sample(source: Source, at: float, seconds: float, before: Raw | None, now: Raw) -> Sample:
    """Without an earlier reading, as after a gap, counters give no rate."""
    values: Values = {}
    resets = []
    for (name, device), value in now.gauges.items():
        if value is not None:
            values.setdefault(name, {})[device] = value
    for key, total in now.counters.items():
        if before is not None and key in before.counters and seconds > 0:
            change = total - before.counters[key]
            change += now.wraps.get(key, 0) if change < 0 else 0
            if change < 0:
                resets.append(key)
            else:
                values.setdefault(key[0], {})[key[1]] = change / seconds
    # The other devices' sum would pass for the whole.
    for name, _ in resets:
        values.pop(name, None)
    if source.derive:
        source.derive(values)
    return Sample(
        round(at, 4),
        source.name,
        round(seconds, 4),
        {name: {it: float(f"{x:.9g}") for it, x in each.items()} for name, each in values.items()},
        resets=[" ".join(key).strip() for key in resets],
        faults=now.faults,
    )
