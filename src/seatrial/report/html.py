"""One HTML file that needs no network and runs no script."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import jinja2
import numpy as np

from seatrial.evidence.records import (
    Attempt,
    Disrupted,
    Evidence,
    Fault,
    Gap,
    Gauged,
    Halted,
    Resumed,
    Run,
    Step,
)
from seatrial.evidence.verdict import EMULATED, GateVerdict, TrialVerdict
from seatrial.judge import criteria, samples, storage_validity
from seatrial.judge.samples import Load, Sample
from seatrial.judge.series import Series
from seatrial.metrics import LOAD, Metric
from seatrial.plan.schema import CompareGate, Gate, Plan, SoakGate
from seatrial.plan.targets import sources
from seatrial.report import host, wording
from seatrial.units import Unit, show

_MOST_ROWS = 200
_MOST_GAINS = 4
_MOST_POINTS = 144

_Figure = tuple[str, Callable[[], str]]
"""A caption, and what draws the image."""


def render(
    evidence: Evidence,
    verdict: TrialVerdict,
    signer: str | None,
    plan_signers: Sequence[str] = (),
    *,
    with_charts: bool = True,
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seatrial.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["show"] = lambda value, unit: show(value, Unit(unit))
    templates.filters["draw"] = lambda chart: chart() if with_charts else ""
    # Only from a sound gate: a chart of an invalid gain would be quoted all the same.
    gains = [
        (result, partial(_draw, "against_limit", result.change, result.better == "lower"))
        for gate in verdict.gates
        for result in gate.results
        if gate.verdict != "invalid" and result.required and result.baseline and result.change
    ]
    plan, sections = evidence.plan, []
    for gate, judged in zip(plan.gates, verdict.gates, strict=True):
        if judged.verdict:
            steps = list(_steps(evidence, plan, gate, judged))
            figures = [it for series in steps for it in _figures(series, gate, judged)]
            sections.append((judged, figures, [row for series in steps for row in _rows(series)]))
            plan = plan.without(judged.rejected)
    return templates.get_template("report.html.jinja").render(
        plan=evidence.plan,
        environment=evidence.environment,
        verdict=verdict,
        emulated=EMULATED in verdict.labels,
        signer=signer,
        plan_signers=plan_signers,
        wording=wording,
        devices=sorted({run.server.device for run in evidence.of(Run) if run.server.device}),
        gains=[] if plan.noise_only else gains[:_MOST_GAINS],
        sections=sections,
        events=list(_events(evidence))[:_MOST_ROWS],
        attempts=evidence.of(Attempt)[-_MOST_ROWS:],
        hardware=host.page(
            evidence.environment.host, evidence.telemetry(), evidence.plan.telemetry.power.covers
        ),
        steps=evidence.of(Step),
        most_rows=_MOST_ROWS,
    )


def without_charts(page: str) -> str:
    """Images differ between releases of Matplotlib, and the words must not."""
    return re.sub(r'(?<=src=")data:image/svg\+xml;base64,[^"]*', "", page)


def stated_verdict(page: str) -> str | None:
    title = re.search(r"<title>(\w+):", page)
    return title[1].lower() if title else None


def _draw(chart: str, *data: object) -> str:
    """Matplotlib takes half a second to import, which `verify` has no need of."""
    from seatrial.report import charts

    return str(getattr(charts, chart)(*data))


def _steps(evidence: Evidence, plan: Plan, gate: Gate, judged: GateVerdict) -> Iterator[Series]:
    if not isinstance(gate, CompareGate):
        yield Series(evidence, plan, gate.name)
        return
    for candidate in list(plan.arms)[1:]:
        others = [arm for arm in judged.rejected if arm != candidate]
        yield Series(evidence, plan.without(others), gate.name, candidate)


def _figures(series: Series, gate: Gate, judged: GateVerdict) -> Iterator[_Figure]:
    if isinstance(gate, SoakGate):
        yield from _timelines(series, gate)
    if not series.candidate:
        return
    paired = {
        it.metric: it for it in judged.results if it.baseline_runs and it.arm == series.candidate
    }
    for result in paired.values():
        yield f"{result.metric} in every run", partial(_draw, "each_run", result)
    for source in sources(series.plan, gate):
        loads = {arm: series.loads(source, arm) for arm in series.plan.stack(series.candidate)[-2:]}
        if source.phase == "measure" and all(loads.values()):
            timings = {arm: samples.merge(runs).timings["ttft"] for arm, runs in loads.items()}
            yield (
                f"{source.label('ttft')} of every request",
                partial(_draw, "distribution", timings),
            )


def _timelines(series: Series, gate: SoakGate) -> Iterator[_Figure]:
    if not series.runs:
        return
    began = series.runs[0].at - series.runs[0].seconds

    def chart(points: Callable[[], list[tuple[float, float]]], unit: Unit) -> str:
        times, values = np.array(points()).T
        return _draw("over_time", times - began, values, unit)

    for source in sources(series.plan, gate):
        cycles = series.loads(source, series.plan.soak_arm(gate))
        pooled = cache(partial(criteria.blocks, cycles, _MOST_POINTS))
        for metric in [LOAD["ttft.p50"], LOAD["throughput"]] * bool(
            cycles and source.phase == "measure"
        ):
            caption = f"{source.label(metric.name)} through the soak"
            yield caption, partial(chart, partial(_points, metric, pooled), metric.unit)
    gauged = series.of(Gauged)
    for name in ("memory.used", "accelerators.memory_used"):
        readings = [(it.at, it.values[name]) for it in gauged if name in it.values]
        if readings := readings[:: len(readings) // _MOST_POINTS + 1]:
            yield f"{name} through the soak", partial(chart, readings.copy, Unit.BYTES)


def _points(metric: Metric, blocks: Callable[[], list[Sample]]) -> list[tuple[float, float]]:
    return [(it.at, samples.value(metric, it)) for it in blocks() if isinstance(it, Load)]


def _rows(series: Series) -> Iterator[tuple[Run, dict[str, float], int | None]]:
    """Every run of a comparison. A soak has too many, and its charts stand for them."""
    for run in series.runs if series.candidate else []:
        if run.phase != "fill":
            any_reader = any(it.any_reader for it in series.plan.storage(run.turn.arm))
            read = (
                storage_validity.physical_bytes(run.wake.reads, any_reader=any_reader)
                if run.wake
                else None
            )
            yield run, samples.summary(series.load(run)), read


def _events(evidence: Evidence) -> Iterator[tuple[float, str]]:
    """From the whole journal, so that what a resume set aside is still seen."""
    for record in evidence.journal:
        match record:
            case Fault(kind=kind, detail=detail, planned=planned):
                yield record.at, f"{kind.capitalize()}{' (planned)' * planned}: {detail}"
            case Gap(seconds=seconds):
                yield (
                    record.at,
                    f"A gap of {show(seconds, Unit.SECONDS)}, in which nothing was measured.",
                )
            case Disrupted(name=name, recovery=recovery):
                after = "never" if recovery is None else f"after {show(recovery, Unit.SECONDS)}"
                yield record.at, f'Disruption "{name}": requests succeeded again {after}.'
            case Halted(reason=reason):
                yield record.at, reason
            case Resumed(environment=environment):
                yield record.at, f"Resumed at {environment.started}."
