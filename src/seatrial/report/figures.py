"""Which charts and tables each gate gets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

import numpy as np

from seatrial.evidence.records import Gauged, Run
from seatrial.evidence.requests import Floats
from seatrial.evidence.verdict import GateVerdict
from seatrial.judge import criteria, distribution, measured, samples, storage_validity
from seatrial.judge.samples import Load, Sample
from seatrial.judge.series import Series
from seatrial.metrics import LOAD, Metric
from seatrial.phrase import Phrase
from seatrial.plan.schema import Plan
from seatrial.plan.targets import Source
from seatrial.report.document import Report
from seatrial.report.timeline import Timeline
from seatrial.units import Unit

_MOST_POINTS = 144
MOST_CHARTS = 24
"""Of one kind in one gate."""


@dataclass(frozen=True)
class Chart:
    caption: str
    kind: str
    """A function in `charts`."""
    data: Callable[[], tuple[object, ...]]
    """Put off, like the import of Matplotlib, because `verify` has no need of it."""

    def draw(self, report: Report) -> str:
        from seatrial.report import charts

        return str(getattr(charts, self.kind)(report.say, *self.data()))


@dataclass
class Section:
    gate: GateVerdict
    charts: dict[str, list[Chart]] = field(default_factory=dict)
    """By heading."""
    timeline: Timeline | None = None
    timeline_chart: Chart | None = None
    runs: list[tuple[Run, dict[str, float], int | None]] = field(default_factory=list)
    """With their metrics and the bytes physically read."""

    def add(self, heading: str, charts: Iterator[Chart]) -> None:
        if found := [*self.charts.get(heading, []), *islice(charts, MOST_CHARTS + 1)]:
            self.charts[heading] = found


def sections(report: Report) -> list[Section]:
    found = [Section(gate) for gate in report.verdict.gates if gate.verdict]
    steps = list(measured.steps(report.evidence, report.verdict)) if report.evidence else []
    for section in found:
        _fill(section, [step for step in steps if step.judged is section.gate])
        section.add(Phrase("Every pair"), _pairs(section.gate))
    return found


def _fill(section: Section, steps: list[measured.Step]) -> None:
    if not (runs := [(step.series, run) for step in steps for run in step.series.runs]):
        return
    section.timeline = timeline = Timeline(runs)
    arms = list(steps[0].series.evidence.plan.arms)
    caption = Phrase("Requests and activity on one timeline")
    section.timeline_chart = Chart(caption, "timeline", lambda: (timeline, arms))
    for step in steps:
        loads = {
            source: each
            for source in step.sources
            if all((each := {arm: step.series.loads(source, arm) for arm in step.arms}).values())
        }
        section.add(Phrase("Latency distributions"), _distributions(loads, step.series.plan))
        if step.series.candidate:
            section.add(Phrase("Cold against warm, and load curves"), _by_level(loads))
            section.runs += _rows(step.series)
        else:
            section.add(Phrase("Through the soak"), _soak(step.series, loads, timeline.start))


_Loads = dict[Source, dict[str, list[Load]]]
"""By source and arm, one for each round."""


def _pairs(gate: GateVerdict) -> Iterator[Chart]:
    for result in {(it.arm, it.metric): it for it in gate.results if it.baseline_runs}.values():
        yield Chart(result.metric, "each_run", partial(tuple, [result]))


def _distributions(loads: _Loads, plan: Plan) -> Iterator[Chart]:
    def data(arms: dict[str, list[Load]], timing: str) -> tuple[object, ...]:
        parts = {arm: [run.timings[timing] for run in runs] for arm, runs in arms.items()}
        return ({arm: distribution.merge(each) for arm, each in parts.items()},)

    for source, arms in loads.items():
        timings = ["ttft"] if plan.workloads[source.name].kind == "restore" else ["ttft", "tpot"]
        for timing in timings * (source.phase == "measure"):
            if all(any(run.timings[timing].count for run in runs) for runs in arms.values()):
                yield Chart(source.label(timing), "distribution", partial(data, arms, timing))


def _by_level(loads: _Loads) -> Iterator[Chart]:
    def values(metric: str, found: list[Source], arm: str) -> Floats:
        each = np.array(
            [samples.value(LOAD[metric], samples.merge(loads[it][arm])) for it in found]
        )
        return np.where(np.isfinite(each), each, np.nan)

    def medians(cold: list[Source], warm: list[Source]) -> tuple[object, ...]:
        return [str(it.level) for it in cold], {
            arm: (values("ttft.p50", cold, arm), values("ttft.p50", warm, arm))
            for arm in loads[cold[0]]
        }

    def curves(found: list[Source]) -> tuple[object, ...]:
        return [str(it.level) for it in found], {
            arm: np.column_stack([values(it, found, arm) for it in ("throughput", "ttft.p50")])
            for arm in loads[found[0]]
        }

    for name in dict.fromkeys(source.name for source in loads):
        own = sorted((it for it in loads if it.name == name), key=lambda it: it.level or ())
        cold, warm = ([it for it in own if it.phase == phase] for phase in ("measure", "warm"))
        if warm and len(warm) == len(cold):
            caption = Phrase("{workload}: ttft.p50, cold and warm", workload=name)
            yield Chart(caption, "cold_and_warm", partial(medians, cold, warm))
        if len(cold) > 1:
            caption = Phrase("{workload}: load curve", workload=name)
            yield Chart(caption, "load_curve", partial(curves, cold))


def _soak(series: Series, loads: _Loads, began: float) -> Iterator[Chart]:
    def data(points: Callable[[], list[tuple[float, float]]], unit: Unit) -> tuple[object, ...]:
        times, values = np.array(points()).T
        return times - began, values, unit

    gauged = series.of(Gauged)
    for name in ("memory.used", "accelerators.memory_used"):
        readings = [(it.at, it.values[name]) for it in gauged if name in it.values]
        if readings := readings[:: len(readings) // _MOST_POINTS + 1]:
            yield Chart(name, "over_time", partial(data, readings.copy, Unit.BYTES))
    for source, arms in loads.items():
        [cycles] = arms.values()
        pooled = cache(partial(criteria.blocks, cycles, _MOST_POINTS))
        for metric in [LOAD["ttft.p50"], LOAD["throughput"]] * (source.phase == "measure"):
            points = partial(_points, metric, pooled)
            yield Chart(source.label(metric.name), "over_time", partial(data, points, metric.unit))


def _points(metric: Metric, blocks: Callable[[], list[Sample]]) -> list[tuple[float, float]]:
    return [(it.at, samples.value(metric, it)) for it in blocks() if isinstance(it, Load)]


def _rows(series: Series) -> Iterator[tuple[Run, dict[str, float], int | None]]:
    for run in series.runs:
        if run.phase != "fill":
            any_reader = any(it.any_reader for it in series.plan.storage(run.turn.arm))
            read = (
                storage_validity.physical_bytes(run.wake.reads, any_reader=any_reader)
                if run.wake
                else None
            )
            yield run, samples.summary(series.load(run)), read
