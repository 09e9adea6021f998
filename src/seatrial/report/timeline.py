"""A gate's requests and telemetry on one clock, in a size that does not grow with the gate."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from seatrial.evidence.records import Run
from seatrial.evidence.requests import Floats, column, succeeded
from seatrial.evidence.telemetry import Sample
from seatrial.judge.series import Series
from seatrial.judge.telemetry import across
from seatrial.metrics.telemetry import signal
from seatrial.phrase import Phrase

STEPS = 300
PANELS = {
    Phrase("Accelerators"): ["accelerators.use"],
    Phrase("Engine"): ["engine.running", "engine.waiting"],
    Phrase("Disk"): ["disk.read_bandwidth", "disk.write_bandwidth"],
    Phrase("Network"): ["network.receive", "network.transmit", "rdma.receive", "rdma.transmit"],
}
_SIGNALS = {name for names in PANELS.values() for name in names}
_FILL = Phrase("filling the cache")
_MOST_REQUESTS, _MOST_TABLES = 1200, 150


@dataclass
class Requests:
    """Times are since the gate's first request."""

    dots: dict[str, Floats]
    """By arm: when each was sent, and its time to first token."""
    slowest: Floats | None
    """In each step, where the dots are only a sample."""
    failures: Floats
    """The steps in which a run with failed requests had its middle."""


@dataclass
class Timeline:
    runs: Sequence[tuple[Series, Run]]
    _sums: dict[tuple[str, str, str], "array[float]"] = field(
        default_factory=lambda: defaultdict(lambda: array("d", [0.0]) * (2 * STEPS))
    )
    """By signal, source and node: a sum and a count for each step."""

    def __post_init__(self) -> None:
        self.start = min(_began(run) for _, run in self.runs)
        self.seconds = max(
            max(_began(run) + run.seconds for _, run in self.runs) - self.start, 1e-3
        )

    @property
    def times(self) -> Floats:
        return np.linspace(0.5, STEPS - 0.5, STEPS) * self.seconds / STEPS

    def _step(self, at: float) -> int:
        return math.floor((at - self.start) / self.seconds * STEPS)

    def add(self, sample: Sample) -> None:
        if not 0 <= sample.at - self.start < self.seconds + sample.seconds:
            return
        first, last = self._step(sample.at - sample.seconds), self._step(sample.at)
        steps = range(max(first, 0), min(last + 1, STEPS))
        for name, devices in sample.values.items():
            if name in _SIGNALS and devices:
                sums = self._sums[name, sample.source, sample.node]
                value = across(name, devices.values())
                for step in steps:
                    sums[step] += value
                    sums[STEPS + step] += 1

    def fleet(self, name: str) -> Floats | None:
        """One series for all nodes. Sources may see the same device, so the fullest one stands."""
        nodes: dict[str, list[Floats]] = defaultdict(list)
        for (found, _, node), sums in self._sums.items():
            if found == name:
                totals, counts = np.reshape(sums, (2, STEPS))
                nodes[node].append(totals / np.where(counts, counts, np.nan))
        if not nodes:
            return None
        if len(nodes) > 1:  # The driver may be one of the nodes, and would count twice.
            nodes.pop("", None)
        each = np.ma.masked_invalid(
            [min(sources, key=lambda it: np.isnan(it).sum()) for sources in nodes.values()]
        )
        return np.asarray(getattr(each, signal(name).across)(axis=0).filled(np.nan))

    def requests(self) -> Requests:
        """The slowest and the failed come from every run, so that sampling hides neither."""
        slowest, failed, count = np.full(STEPS, np.nan), np.zeros(STEPS, bool), 0
        for series, run in self.runs:
            load, step = series.load(run), min(self._step(_began(run) + run.seconds / 2), STEPS - 1)
            times = load.timings["ttft"].values
            if np.isfinite(times).any():
                slowest[step] = np.fmax(slowest[step], times[np.isfinite(times)].max())
            failed[step] |= load.totals["failed"] > 0
            count += int(load.totals["ok"])
        chance = np.random.default_rng(0)
        whole = count <= _MOST_REQUESTS and len(self.runs) <= 4 * _MOST_TABLES
        # One run from each stretch, at random, since every nth might always be the same workload.
        stretches = len(self.runs) if whole else min(len(self.runs), _MOST_TABLES)
        chosen = [chance.choice(it) for it in np.array_split(np.arange(len(self.runs)), stretches)]
        dots: dict[str, list[Floats]] = {run.turn.arm: [] for _, run in self.runs} | {_FILL: []}
        for series, run in (self.runs[it] for it in chosen):
            table = series.evidence.requests[run.number]
            sent = column(table, "sent") + _began(run) - self.start
            points = np.column_stack([sent, column(table, "ttft")])[succeeded(table)]
            most = None if whole else _MOST_REQUESTS // len(chosen)
            points = points[chance.permutation(len(points))[:most]]
            dots[_FILL if run.phase == "fill" else run.turn.arm].append(points)
        return Requests(
            {arm: np.concatenate(parts) for arm, parts in dots.items() if parts},
            None if whole else slowest,
            self.times[failed],
        )


def _began(run: Run) -> float:
    return (run.ended or run.at) - run.seconds


def feeding(timelines: Sequence[Timeline], samples: Iterable[Sample]) -> Iterator[Sample]:
    """Passes the samples on, so that days of them are read once for the whole report."""
    for sample in samples:
        for timeline in timelines:
            timeline.add(sample)
        yield sample
