"""What telemetry read during each run, found in one pass for all of them.

Only readings taken inside a run count. So the idle time beside it never passes for its own, and
nothing that is read later can change a value that was judged while the trial went on.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from seatrial.evidence.records import Evidence, Run
from seatrial.evidence.telemetry import Sample
from seatrial.judge.telemetry import LEAST_COVERED, across
from seatrial.plan.telemetry import Power

FEWEST_READINGS = 3
_POWER = {"meter.power", "server.power", "accelerators.power"}
# Rates, of which a reading that began before the run would be partly another's.
_RATES = {"disk.read_bandwidth", "engine.queue_time", "engine.prefill_time", "engine.timed"}
_WANTED = _POWER | _RATES | {"accelerators.use"}


@dataclass(frozen=True, slots=True)
class Reading:
    """A signal over some runs. These add up, so a short gap in a long soak costs little."""

    integral: float = 0.0
    seconds: float = 0.0
    count: int = 0

    def __add__(self, other: "Reading") -> "Reading":
        return Reading(
            self.integral + other.integral, self.seconds + other.seconds, self.count + other.count
        )

    def mean(self, of_seconds: float, least: float = LEAST_COVERED) -> float:
        """NaN unless the readings stand for enough of that time."""
        known = self.count >= FEWEST_READINGS and self.seconds >= least * of_seconds > 0
        return self.integral / self.seconds if known else float("nan")


@dataclass(slots=True)
class _Stream:
    """One signal of one source on one node, within one run."""

    integral: float = 0.0
    seconds: float = 0.0
    count: int = 0
    last: float = 0.0
    left: float = 0.0
    """The last reading also stands for what is left of the run, up to its own period."""

    def reading(self) -> Reading:
        return Reading(self.integral + self.last * self.left, self.seconds + self.left, self.count)


_Streams = dict[str, dict[str, dict[str, _Stream]]]
"""By signal, source and node."""
_FOUND: WeakKeyDictionary[Evidence, dict[int, dict[str, Reading]]] = WeakKeyDictionary()


def during(evidence: Evidence, run: Run) -> dict[str, Reading]:
    """By signal, with "power" for the whole platform. One that was not read is left out."""
    if evidence not in _FOUND:
        _FOUND[evidence] = dict(_read(evidence))
    return _FOUND[evidence].get(run.number, {})


def meters(power: Power, nodes: Sequence[str]) -> dict[str, str]:
    """The sources that speak for the whole platform, and their signals."""
    found = {"meter": "meter.power"} if power.command else {}
    if power.ipmi and not (nodes and found):
        found["ipmi"] = "server.power"
    if power.redfish and not nodes:  # One address is one chassis.
        found["redfish"] = "server.power"
    return found


def _end(run: Run) -> float:
    return run.at if run.ended is None else run.ended


def _read(evidence: Evidence) -> Iterator[tuple[int, dict[str, Reading]]]:
    runs = sorted((run for run in evidence.of(Run) if run.phase != "fill"), key=_end)
    ends, streams = list(map(_end, runs)), defaultdict[int, _Streams](dict)
    most_cards: dict[tuple[str, str], int] = defaultdict(int)
    for sample in evidence.telemetry() if runs else []:
        names = _WANTED.intersection(sample.values)
        if "accelerators.power" in names:  # With a card gone silent, the rest are not the whole.
            key, cards = (sample.source, sample.node), len(sample.values["accelerators.power"])
            most_cards[key] = max(most_cards[key], cards)
            if cards < most_cards[key]:
                names.remove("accelerators.power")
        if names and (place := bisect_left(ends, sample.at)) < len(runs):
            for name in names:
                _add(streams[place], sample, name, ends[place] - runs[place].seconds, ends[place])
    for place, found in streams.items():
        yield runs[place].number, _choose(found, evidence)


def _add(streams: _Streams, sample: Sample, name: str, start: float, end: float) -> None:
    seconds, devices = min(sample.seconds, sample.at - start), sample.values[name]
    if seconds <= 0 or not devices or (name in _RATES and seconds < sample.seconds):
        return
    value = across(name, devices.values())
    if name in _POWER and value <= 0:
        return
    nodes = streams.setdefault(name, {}).setdefault(sample.source, {})
    stream = nodes.get(sample.node) or nodes.setdefault(sample.node, _Stream())
    stream.integral += value * seconds
    stream.seconds += seconds
    stream.count += 1
    if name not in _RATES:
        stream.last, stream.left = value, min(sample.seconds, end - sample.at)


def _choose(streams: _Streams, evidence: Evidence) -> dict[str, Reading]:
    """Sources may read the same thing, so those of one machine are never added."""
    nodes, found = evidence.environment.nodes, {}

    def whole(name: str, sources: Sequence[str], machines: Sequence[str]) -> Reading | None:
        each = []
        for node in machines or [""]:
            read = (streams.get(name, {}).get(source, {}).get(node) for source in sources)
            if not (options := [it.reading() for it in read if it]):
                return None
            each.append(max(options, key=lambda it: it.integral))
        return _joined(each, across(name, (it.integral / it.seconds for it in each)))

    for name, sources in streams.items():
        exporters = [source for source in sources if source.startswith("prometheus.")]
        if name.startswith("engine."):  # Each exporter is an engine of its own.
            engines = [it.reading() for by_node in sources.values() for it in by_node.values()]
            found[name] = _joined(engines, sum(it.integral / it.seconds for it in engines))
        elif name == "accelerators.power" and len(exporters) > 1 and not nodes:
            continue  # They may be of the same cards, or of other machines'.
        elif name not in ("meter.power", "server.power") and (
            reading := whole(name, list(sources), nodes)
        ):
            found[name] = reading

    # The highest covers the most. All must answer, or one arm could be judged by a narrower one.
    named = meters(evidence.plan.telemetry.power, nodes)
    read = [whole(name, [it], () if it == "meter" else nodes) for it, name in named.items()]
    if named and len(known := [it for it in read if it]) == len(named):
        found["power"] = _joined(known, max(it.integral / it.seconds for it in known))
    return found


def _joined(parts: Sequence[Reading], mean: float) -> Reading:
    """As well known as the least known of its parts."""
    seconds = min(it.seconds for it in parts)
    return Reading(mean * seconds, seconds, min(it.count for it in parts))
