"""The verdict on one gate."""

import math

from seatrial.evidence.records import Evidence, Halted, Inspected, Probed
from seatrial.evidence.verdict import Check, GateVerdict, Result, Verdict, worst
from seatrial.judge import cluster, comparison, criteria, inventory, soak, statistics
from seatrial.judge.samples import Tally
from seatrial.judge.series import Series
from seatrial.judge.sheet import Sheet
from seatrial.phrase import Phrase
from seatrial.plan.probe import PathProbe
from seatrial.plan.schema import CompareGate, Gate, InspectGate, Plan, ProbeGate, SoakGate
from seatrial.plan.targets import sources
from seatrial.units import Unit, show


def judge(evidence: Evidence, plan: Plan, gate: Gate) -> GateVerdict:
    """`plan` is without the arms that earlier gates rejected."""
    found = GateVerdict(name=gate.name, kind=gate.kind, verdict=None)
    halts = [
        Check("Complete", False, it.reason) for it in evidence.of(Halted) if it.gate == gate.name
    ]
    if isinstance(gate, CompareGate):
        found.verdict = _compare(evidence, plan, gate, found)
    else:
        sheet, series = sheet_for(plan, gate), Series(evidence, plan, gate.name)
        match gate:
            case InspectGate() if plan.cluster:
                cluster.inspection(sheet, series, gate)
            case _ if not _present(sheet, series):
                pass
            case InspectGate():
                _inspect(sheet, series)
            case ProbeGate():
                _probe(sheet, series, gate)
            case SoakGate():
                soak.judge(sheet, series, gate)
                if plan.cluster:
                    cluster.load(sheet, series, plan.soak_arm(gate))
        sheet.add_to(found)
        found.verdict = sheet.verdict()
    found.caveats += cluster.caveats(evidence.environment)
    if halts:
        found.checks = halts + [check for check in found.checks if check.name != "Complete"]
        found.verdict = "invalid"
    return found


def sheet_for(plan: Plan, gate: Gate, arm: str = "") -> Sheet:
    own = gate.require_for.get(arm) if isinstance(gate, CompareGate) else None
    return Sheet(sources(plan, gate), own or gate.require, gate.observe)


def step(evidence: Evidence, plan: Plan, gate: CompareGate, candidate: str) -> Sheet:
    """One arm against the one before it."""
    sheet, series = sheet_for(plan, gate, candidate), Series(evidence, plan, gate.name, candidate)
    if _present(sheet, series):
        comparison.of_trial(sheet, series, plan.stack(candidate)[-2], candidate, gate.pairs)
    if plan.cluster:
        cluster.load(sheet, series, candidate)
    for result in sheet.results if plan.noise_only else []:
        if result.value is not None:
            result.verdict = "inconclusive"
        if result.noise is not None:
            sheet.metrics[f"{result.metric}.noise"] = result.noise
            result.detail = _resolution(result.noise, gate.pairs)
    return sheet


def _present(sheet: Sheet, series: Series) -> bool:
    sheet.check(cluster.presence(series))
    return sheet.sound


def _resolution(noise: float, pairs: int) -> str:
    within = math.expm1(statistics.margin(noise, pairs))
    return Phrase(
        "Pairs vary by {noise}, so this many give a change to within {margin}.",
        noise=show(noise, Unit.FRACTION),
        margin=show(within, Unit.FRACTION),
    )


def goes_on(gate: CompareGate, verdict: Verdict) -> bool:
    """Nothing goes on from a measurement that was not sound."""
    return verdict == "pass" or (gate.on_failure == "continue" and verdict != "invalid")


def _compare(evidence: Evidence, plan: Plan, gate: CompareGate, found: GateVerdict) -> Verdict:
    passed: list[Result] = []
    verdicts: list[Verdict] = []
    for candidate in list(plan.arms)[1:]:
        sheet = step(evidence, plan.without(found.rejected), gate, candidate)
        comparison.add_totals(sheet.results, passed)
        verdicts.append(sheet.verdict())
        if verdicts[-1] == "pass":
            passed += sheet.results
        elif passed:  # Plain names stay with the last arm that passed.
            sheet.metrics = {
                key: it for key, it in sheet.metrics.items() if key not in found.metrics
            }
        sheet.add_to(found)
        if not goes_on(gate, verdicts[-1]):
            return verdicts[-1]
        if verdicts[-1] != "pass":
            found.rejected.append(candidate)
    return "pass" if passed else worst(verdicts)


def _inspect(sheet: Sheet, series: Series) -> None:
    hosts = [it.host for it in series.evidence.of(Inspected) if it.gate == series.gate]
    if not hosts:
        sheet.incomplete(Phrase("No inventory was taken."))
        return
    found = inventory.tally(hosts[0])
    sheet.metrics = found.values
    audited = any(target.name.startswith("audit.") for target in sheet.required)
    sheet.note(inventory.caveats(hosts[0], unchecked=audited))
    sheet.judge(lambda target: criteria.as_it_stands(target, found))


def _probe(sheet: Sheet, series: Series, gate: ProbeGate) -> None:
    sheet.examine(series)
    results = {probe.name: Tally(probe.result.values) for probe in series.of(Probed)}
    if missing := [name for name in gate.probes if name not in results]:
        sheet.incomplete(Phrase('Probe "{name}" did not run.', name=missing[0]))
        return
    for name, probe in gate.probes.items():
        if isinstance(probe, PathProbe) and probe.path:
            later = series.plan.not_in_force(probe.path, probe.arm or series.plan.baseline)
            sheet.note(
                Phrase('Probe "{name}" ran before arm "{arm}" was applied.', name=name, arm=arm)
                for arm, _ in later
            )
    if series.plan.cluster:
        cluster.probes(sheet, series, gate)
        return
    for source in sheet.sources:
        sheet.report(source, [results[source.name]])
    sheet.judge(lambda target: criteria.as_it_stands(target, results[target.source.name]))
