"""From samples to means, peaks and energy, in one pass and with flat memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from statistics import fmean

from seatrial.evidence.telemetry import Sample, combined
from seatrial.metrics.telemetry import signal
from seatrial.units import Unit

LEAST_COVERED = 0.9
_MOST_KEPT = 20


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
    figures: dict[tuple[str, str], Figure] = field(default_factory=dict)
    """By source and signal. Two sources may meter the same watts, so they are never added."""
    partial: set[tuple[str, str]] = field(default_factory=set)
    """The figures that some node of a cluster gave nothing to."""
    gaps: Counter[str] = field(default_factory=Counter)
    causes: dict[str, str] = field(default_factory=dict)
    """Of each source's first gap."""
    resets: int = 0
    faults: list[str] = field(default_factory=list)

    def energy(self) -> dict[tuple[str, str], float | None]:
        """In joules. Short gaps take the mean power, and after longer ones it is unknown."""
        least = LEAST_COVERED * self.seconds
        return {
            key: it.mean * self.seconds if it.seconds >= least and key not in self.partial else None
            for key, it in self.figures.items()
            if signal(key[1]).unit is Unit.WATTS
        }


def across(name: str, values: Iterable[float]) -> float:
    """One figure from those of several nodes."""
    way = signal(name).across
    return sum(values) if way == "sum" else max(values) if way == "max" else fmean(values)


def summarise(
    samples: Iterable[Sample], start: float = 0, end: float = math.inf, nodes: Collection[str] = ()
) -> Summary:
    """Over a stretch of the trial's clock. `nodes` are those that should have been heard from."""
    found, last, expected = Summary(), start, set(nodes)
    figures: dict[tuple[str, str], dict[str, Figure]] = defaultdict(lambda: defaultdict(Figure))
    for sample in samples:
        last = max(last, sample.at)
        expected.add(sample.node)
        if start <= sample.at <= end:
            found.resets += len(sample.resets)
            found.faults = [*found.faults, *sample.faults][:_MOST_KEPT]
            if sample.gap:
                found.gaps[sample.source] += 1
                found.causes.setdefault(sample.source, sample.gap)
        seconds = min(sample.at, end) - max(sample.at - sample.seconds, start)
        for name, value in combined(sample).items() if seconds > 0 else []:
            figure = figures[sample.source, name][sample.node]
            figure.seconds += seconds
            figure.integral += value * seconds
            figure.peak = max(figure.peak, value)
    found.seconds = (last if math.isinf(end) else end) - start
    for (source, name), by_node in figures.items():
        # The driver may be one of the nodes, so what it read is not added to theirs.
        if own := by_node.pop("", None):
            found.figures[f"{source} (driver)" if by_node else source, name] = own
        if by_node:
            found.figures[source, name] = _together(name, by_node.values())
            if expected - {""} - by_node.keys():
                found.partial.add((source, name))
    return found


def _together(name: str, each: Collection[Figure]) -> Figure:
    """The nodes' peaks need not coincide, so where they are added this one is an upper bound."""
    seconds, mean = min(it.seconds for it in each), across(name, (it.mean for it in each))
    return Figure(seconds, mean * seconds, across(name, (it.peak for it in each)))
