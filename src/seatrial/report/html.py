"""One HTML file that needs no network and runs no script."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import jinja2
import numpy as np

from seatrial import metrics
from seatrial.evidence.records import Evidence, Run, Step
from seatrial.evidence.verdict import GateVerdict, Result, TrialVerdict
from seatrial.judge import criteria, samples, storage_validity
from seatrial.judge.samples import Load
from seatrial.judge.series import Series
from seatrial.plan.schema import CompareGate, Gate, SoakGate
from seatrial.plan.targets import sources, targets
from seatrial.report import charts, wording
from seatrial.units import Unit, show

_MOST_ROWS = 200
_MOST_GAINS = 4


@dataclass(frozen=True)
class _Figure:
    caption: str
    image: str


def render(evidence: Evidence, verdict: TrialVerdict, signer: str | None) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seatrial.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["show"] = lambda value, unit: show(value, Unit(unit))
    gates = list(zip(evidence.plan.gates, verdict.gates, strict=True))
    gains = [gain for gate, judged in gates for gain in _gains(evidence, gate, judged)]
    return templates.get_template("report.html.jinja").render(
        plan=evidence.plan,
        environment=evidence.environment,
        verdict=verdict,
        signer=signer,
        wording=wording,
        devices=sorted({run.server.device for run in evidence.of(Run) if run.server.device}),
        gains=[
            (result, meaning, _interval(result, lower))
            for result, meaning, lower in gains[:_MOST_GAINS]
        ],
        sections=[
            (judged, list(_figures(evidence, gate, judged)), list(_rows(evidence, gate)))
            for gate, judged in gates
            if judged.verdict
        ],
        steps=evidence.of(Step),
        most_rows=_MOST_ROWS,
    )


def _gains(
    evidence: Evidence, gate: Gate, judged: GateVerdict
) -> Iterator[tuple[Result, str, bool]]:
    """Only from a sound gate: a chart of an invalid gain would be quoted all the same."""
    defined = {
        it.name: it.metric for text in gate.require for it in targets(evidence.plan, gate, text)
    }
    for result in judged.results if judged.verdict != "invalid" else []:
        if result.required and result.baseline and result.change:
            metric = defined[result.metric]
            yield result, metric.meaning, metric.better == "lower"


def _interval(result: Result, lower_is_better: bool) -> str:
    assert result.change is not None
    return charts.against_limit(result.change, lower_is_better)


def _figures(evidence: Evidence, gate: Gate, judged: GateVerdict) -> Iterator[_Figure]:
    if isinstance(gate, CompareGate):
        paired = {(it.metric, it.arm): it for it in judged.results if it.baseline_runs}
        for result in paired.values():
            yield _Figure(f"{result.metric} in every run", charts.each_run(result))
        yield from _distributions(evidence, gate)
    elif isinstance(gate, SoakGate):
        yield from _timelines(evidence, gate)


def _distributions(evidence: Evidence, gate: CompareGate) -> Iterator[_Figure]:
    for arms in pairwise(evidence.plan.arms):
        series = Series(evidence, gate.name, arms[1])
        for source in sources(evidence.plan, gate):
            pooled = {
                arm: samples.pool(runs) for arm in arms if (runs := series.samples(source, arm))
            }
            timings = {
                arm: samples.timings("ttft", load.requests)
                for arm, load in pooled.items()
                if isinstance(load, Load)
            }
            if len(timings) == len(arms):
                yield _Figure(
                    f"{source.label('ttft')} of every request", charts.distribution(timings)
                )


def _timelines(evidence: Evidence, gate: SoakGate) -> Iterator[_Figure]:
    series = Series(evidence, gate.name)
    for source in sources(evidence.plan, gate):
        cycles = series.samples(source, evidence.plan.soak_arm(gate))
        blocks = (
            [it for it in criteria.blocks(cycles, 144) if isinstance(it, Load)] if cycles else []
        )
        for metric in map(metrics.LOAD.__getitem__, ["ttft.p50", "throughput"] if blocks else []):
            began = series.runs[0].at - series.runs[0].seconds
            times = np.array([block.at - began for block in blocks])
            values = np.array([samples.value(metric, block) for block in blocks])
            image = charts.over_time(times, values, metric.unit)
            yield _Figure(f"{source.label(metric.name)} through the soak", image)


def _rows(evidence: Evidence, gate: Gate) -> Iterator[tuple[Run, dict[str, float], int | None]]:
    """Every run of a comparison. A soak has too many, and its charts stand for them."""
    for run in evidence.of(Run) if isinstance(gate, CompareGate) else []:
        if (run.turn.gate, run.phase) == (gate.name, "measure"):
            load = Load(evidence.requests[run.number], run.seconds)
            any_reader = any(it.any_reader for it in evidence.plan.storage(run.turn.arm))
            read = None
            if run.reads:
                read = storage_validity.physical_bytes(run.reads, any_reader=any_reader)
            yield run, samples.summary(load), read
