"""From samples to means, peaks and energy, in one pass and with flat memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from seatrial.evidence.telemetry import Sample, combined
from seatrial.metrics.telemetry import signal
from seatrial.units import Unit

_MOST_KEPT = 20
_LEAST_COVERED = 0.9


@dataclass
class Figure:
    seconds: float = 0.0
    integral: float = 0.0
    peak: float = -math.inf

    @property
    def mean(self) -> float:
        return self.integral / self.seconds


@dataclass
class Summary:
    seconds: float = 0.0
    figures: dict[tuple[str, str], Figure] = field(default_factory=lambda: defaultdict(Figure))
    """By source and signal. Two sources may meter the same watts, so they are never added."""
    gaps: Counter[str] = field(default_factory=Counter)
    causes: dict[str, str] = field(default_factory=dict)
    """Of each source's first gap."""
    resets: int = 0
    faults: list[str] = field(default_factory=list)

    def energy(self) -> dict[tuple[str, str], float | None]:
        """In joules. Short gaps take the mean power, and after longer ones it is unknown."""
        return {
            key: it.mean * self.seconds if it.seconds >= _LEAST_COVERED * self.seconds else None
            for key, it in self.figures.items()
            if signal(key[1]).unit is Unit.WATTS
        }


def summarise(samples: Iterable[Sample], start: float = 0, end: float = math.inf) -> Summary:
    """Over a stretch of the trial's clock, such as one run."""
    found, last = Summary(), start
    for sample in samples:
        last = max(last, sample.at)
        if start <= sample.at <= end:
            found.resets += len(sample.resets)
            found.faults = [*found.faults, *sample.faults][:_MOST_KEPT]
            if sample.gap:
                found.gaps[sample.source] += 1
                found.causes.setdefault(sample.source, sample.gap)
        seconds = min(sample.at, end) - max(sample.at - sample.seconds, start)
        for name, value in combined(sample).items() if seconds > 0 else []:
            figure = found.figures[sample.source, name]
            figure.seconds += seconds
            figure.integral += value * seconds
            figure.peak = max(figure.peak, value)
    found.seconds = (last if math.isinf(end) else end) - start
    return found
