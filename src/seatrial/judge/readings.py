"""What telemetry read during each run, found in one pass for all of them.

Only readings taken inside a run count. So the idle time beside it never passes for its own, and
nothing that is read later can change a value that was judged while the trial went on.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from seatrial.evidence.records import Evidence, Run
from seatrial.evidence.telemetry import Sample
from seatrial.judge.telemetry import LEAST_COVERED, across
from seatrial.plan.cluster import select
from seatrial.plan.schema import Plan
from seatrial.plan.values import is_loopback

FEWEST_READINGS = 3
DOUBTED = "power.doubted"
"""Stands in place of "power" where the cards alone drew more than the meters say."""
_LEAST_OF_CARDS = 0.9  # A meter lags the cards.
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
    working: int = 0
    """For the cards' use, the most that were at work at once. The rest are not the engine's."""

    def reading(self) -> Reading:
        integral = (self.integral + self.last * self.left) / (self.working or 1)
        return Reading(integral, self.seconds + self.left, self.count)


_Streams = dict[str, dict[str, dict[str, _Stream]]]
"""By signal, source and node."""
_FOUND: WeakKeyDictionary[Evidence, dict[int, dict[str, Reading]]] = WeakKeyDictionary()


def during(evidence: Evidence, run: Run) -> dict[str, Reading]:
    """By signal, with "power" for the whole platform. One that was not read is left out."""
    if evidence not in _FOUND:
        _FOUND[evidence] = dict(_read(evidence))
    return _FOUND[evidence].get(run.number, {})


def servers(plan: Plan, nodes: Sequence[str]) -> int:
    """How many machines run an engine, as far as its addresses tell."""
    if not (engine := plan.engine):
        return 1
    if nodes and engine.on_each_node:
        return len(select(engine.nodes, nodes)) or 1
    return len({"" if is_loopback(it) else urlsplit(it).hostname for it in engine.url})


def is_here(plan: Plan) -> bool:
    """Whether the engine is surely on the machine that runs the trial, or on each of its nodes."""
    return not plan.engine or all(map(is_loopback, plan.engine.url))


def meters(plan: Plan, nodes: Sequence[str]) -> dict[str, str]:
    """The sources that speak for the whole platform, and their signals."""
    power = plan.telemetry.power
    found = {"meter": "meter.power"} if power.command else {}
    if power.ipmi and (nodes or is_here(plan)):
        found["ipmi"] = "server.power"
    if power.redfish and not nodes and servers(plan, nodes) == 1:  # One address is one chassis.
        found["redfish"] = "server.power"
    return found


def _end(run: Run) -> float:
    return run.at if run.ended is None else run.ended


def _read(evidence: Evidence) -> Iterator[tuple[int, dict[str, Reading]]]:
    runs = sorted((run for run in evidence.of(Run) if run.phase != "fill"), key=_end)
    ends = list(map(_end, runs))
    streams: dict[int, _Streams] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(_Stream)))
    )
    most_cards: dict[tuple[str, str], int] = defaultdict(int)
    elsewhere = not evidence.environment.nodes and not is_here(evidence.plan)
    for sample in evidence.telemetry() if runs else []:
        names = _WANTED.intersection(sample.values)
        if elsewhere and not sample.source.startswith("prometheus."):  # The client's own cards.
            names -= {"accelerators.power", "accelerators.use"}
        if "accelerators.power" in names:  # With a card gone silent, the rest are not the whole.
            key, cards = (sample.source, sample.node), len(sample.values["accelerators.power"])
            most_cards[key] = max(most_cards[key], cards)
            if cards < most_cards[key]:
                names.remove("accelerators.power")
        if names and (place := bisect_left(ends, sample.at)) < len(runs):
            _add(streams[place], sample, names, ends[place] - runs[place].seconds, ends[place])
    for place, found in streams.items():
        yield runs[place].number, _choose(found, evidence)


def _add(streams: _Streams, sample: Sample, names: set[str], start: float, end: float) -> None:
    seconds, left = min(sample.seconds, sample.at - start), min(sample.seconds, end - sample.at)
    for name in names if seconds > 0 else []:
        value = sum(devices := sample.values[name].values())
        if name in _RATES and seconds < sample.seconds:
            continue
        if not devices or (value <= 0 and name in _POWER):
            continue
        stream = streams[name][sample.source][sample.node]
        stream.integral += value * seconds
        stream.seconds += seconds
        stream.count += 1
        if name == "accelerators.use" and stream.working < len(devices):
            stream.working = max(stream.working, sum(map(bool, devices)))
        if name not in _RATES:
            stream.last, stream.left = value, left


def _choose(streams: _Streams, evidence: Evidence) -> dict[str, Reading]:
    """Sources may read the same thing, so those of one machine are never added."""
    nodes, found = evidence.environment.nodes, {}
    machines = servers(evidence.plan, nodes)

    def whole(name: str, sources: Sequence[str], among: Sequence[str]) -> Reading | None:
        read = [streams.get(name, {}).get(source, {}) for source in sources]
        each = []
        for node in among or [""]:
            if not (options := [it[node].reading() for it in read if node in it]):
                return None
            each.append(max(options, key=lambda it: it.integral))
        if name == "accelerators.use" and not (each := [it for it in each if it.integral]):
            return None  # Cards that did nothing at all did not serve these requests.
        return _joined(each, across(name, [it.integral / it.seconds for it in each]))

    for name, sources in streams.items():
        exporters = [source for source in sources if source.startswith("prometheus.")]
        if name.startswith("engine."):  # Each exporter is an engine of its own.
            engines = [it.reading() for by_node in sources.values() for it in by_node.values()]
            found[name] = _joined(engines, sum(it.integral / it.seconds for it in engines))
        elif name == "accelerators.power" and not nodes and max(len(exporters), machines) > 1:
            continue  # They may be of the same cards, or of only some of the machines.
        elif name not in ("meter.power", "server.power") and (
            reading := whole(name, list(sources), nodes)
        ):
            found[name] = reading

    # The highest covers the most. All must answer, or one arm could be judged by a narrower one.
    named = meters(evidence.plan, nodes)
    read = [whole(name, [it], () if it == "meter" else nodes) for it, name in named.items()]
    if named and len(known := [it for it in read if it]) == len(named):
        watts, cards = (
            max(it.integral / it.seconds for it in known),
            found.get("accelerators.power"),
        )
        doubted = cards and watts * cards.seconds < _LEAST_OF_CARDS * cards.integral
        found[DOUBTED if doubted else "power"] = _joined(known, watts)
    return found


def _joined(parts: Sequence[Reading], mean: float) -> Reading:
    """As well known as the least known of its parts."""
    seconds = min(it.seconds for it in parts)
    return Reading(mean * seconds, seconds, min(it.count for it in parts))
