"""Telemetry from every node, into the one run directory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from seatrial.evidence import telemetry
from seatrial.evidence.telemetry import FOLDER, Sample
from seatrial.measure.telemetry import latest, recording
from seatrial.plan.telemetry import Telemetry
from seatrial.trial.clocks import Clocks
from seatrial.trial.station import Station, Stations, keeping

_COLLECT_EVERY = 2.0


class Monitor:
    """A node records beside itself, so that a slow driver costs no samples."""

    def __init__(self, fleet: Stations, clocks: Clocks, rundir: Path) -> None:
        self._fleet, self._clocks, self._folder = fleet, clocks, rundir / FOLDER
        self._newest: dict[tuple[str, str], Sample] = {}
        self._collected = 0.0

    @contextmanager
    def running(self, settings: Telemetry, zero: float, base: Path) -> Iterator[None]:
        if self._fleet.is_local:
            with recording(settings, zero, self._folder, base):
                yield
            return
        ours, theirs = settings.divided(len(self._fleet.names))
        with recording(ours, zero, self._folder, base, host=False), keeping(self._fleet, FOLDER):
            self._fleet.ask(_begin, theirs, base)
            try:
                yield
            finally:
                self.collect(now=True)

    def collect(self, *, now: bool = False) -> None:
        if self._fleet.is_local or not (now or self._clocks.now() > self._collected):
            return
        self._collected = self._clocks.now() + _COLLECT_EVERY
        answers = self._fleet.attempt(_hand_over).values()
        samples = [sample for it in answers if isinstance(it, list) for sample in it]
        samples.sort(key=lambda sample: sample.at)
        self._newest |= {(sample.source, sample.node): sample for sample in samples}
        if samples:
            with suppress(OSError):
                telemetry.append(self._folder, samples)

    def newest(self) -> list[Sample]:
        """Of each source, on each node."""
        central = (it for it in telemetry.newest(self._folder).values() if not it.node)
        return [*central, *self._newest.values()]

    def reading(self, name: str, nodes: list[str]) -> tuple[float | None, list[str]]:
        """A signal's latest value over those of the nodes that give it, and those that do not."""
        now = self._clocks.now()
        self.collect()
        by_node: dict[str, list[Sample]] = defaultdict(list)
        for sample in self.newest():
            by_node[sample.node].append(sample)
        each = {node: latest(by_node[node], now) for node in nodes}
        if given := {node: values for node, values in each.items() if name in values}:
            return telemetry.over_nodes(given)[name], [it for it in nodes if it not in given]
        own = latest(by_node[""], now).get(name)
        return own, nodes if own is None else []


@contextmanager
def _spooling(settings: Telemetry, base: Path) -> Iterator[Iterator[list[Sample]]]:
    with ExitStack() as stack:
        spool = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seatrial-")))
        stack.enter_context(recording(settings, 0, spool, base))
        yield telemetry.drained(spool)


def _begin(station: Station, settings: Telemetry, base: Path) -> None:
    station.keep(FOLDER, _spooling(settings, base))


def _hand_over(station: Station) -> list[Sample]:
    samples: list[Sample] = next(station.kept[FOLDER])
    for sample in samples:
        sample.at, sample.node = round(sample.at - station.zero, 4), station.name
    return samples
