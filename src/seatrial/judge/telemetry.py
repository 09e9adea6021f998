"""From samples to means, peaks and energy, in one pass and with flat memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from seatrial.evidence.telemetry import Sample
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


def across(name: str, values: Collection[float]) -> float:
    """One figure from those of several devices or nodes. A fleet calls this millions of times."""
    way = signal(name).across
    return max(values) if way == "max" else sum(values) / (len(values) if way == "mean" else 1)


def summarise(
    samples: Iterable[Sample], start: float = 0, end: float = math.inf, nodes: Collection[str] = ()
) -> Summary:
    """Over a stretch of the trial's clock. `nodes` are those that should have been heard from."""
    found, last, expected = Summary(), start, set(nodes)
    streams: dict[tuple[str, str], dict[str, Figure]] = defaultdict(lambda: defaultdict(Figure))
    for sample in samples:
        at, seconds, own = sample.at, sample.seconds, streams[sample.source, sample.node]
        if at > last:
            last = at
        if (sample.resets or sample.faults or sample.gap) and start <= at <= end:
            found.resets += len(sample.resets)
            found.faults = [*found.faults, *sample.faults][:_MOST_KEPT]
            if sample.gap:
                found.gaps[sample.source] += 1
                found.causes.setdefault(sample.source, sample.gap)
        if at > end or at - seconds < start:
            seconds = min(at, end) - max(at - seconds, start)
        for name, devices in sample.values.items() if seconds > 0 else []:
            if devices:
                figure, value = own[name], across(name, devices.values())
                figure.seconds += seconds
                figure.integral += value * seconds
                if value > figure.peak:
                    figure.peak = value
    figures: dict[tuple[str, str], dict[str, Figure]] = defaultdict(dict)
    for (source, node), own in streams.items():
        expected.add(node)
        for name, figure in own.items():
            figures[source, name][node] = figure
    found.seconds = (last if math.isinf(end) else end) - start
    for (source, name), by_node in figures.items():
        # The driver may be one of the nodes, so what it read is not added to theirs.
        if drivers := by_node.pop("", None):
            found.figures[f"{source} (driver)" if by_node else source, name] = drivers
        if by_node:
            found.figures[source, name] = _together(name, by_node.values())
            if expected - {""} - by_node.keys():
                found.partial.add((source, name))
    return found


def _together(name: str, each: Collection[Figure]) -> Figure:
    """The nodes' peaks need not coincide, so where they are added this one is an upper bound."""
    seconds, mean = min(it.seconds for it in each), across(name, [it.mean for it in each])
    return Figure(seconds, mean * seconds, across(name, [it.peak for it in each]))
