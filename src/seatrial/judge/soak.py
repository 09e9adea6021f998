"""The verdict on a soak."""

import math

from seatrial.evidence.records import Disrupted, Fault, Gap, Gauged, Soaked
from seatrial.evidence.verdict import Check, Result
from seatrial.judge import criteria, samples, stability
from seatrial.judge.samples import Load, Tally
from seatrial.judge.series import Series
from seatrial.judge.sheet import Sheet
from seatrial.plan.schema import SoakGate
from seatrial.plan.targets import Target
from seatrial.units import Unit, show

GAUGES = {"memory.leak": "memory.used", "accelerators.memory_leak": "accelerators.memory_used"}


def judge(sheet: Sheet, series: Series, gate: SoakGate) -> None:
    arm, faults = series.plan.soak_arm(gate), [it for it in series.of(Fault) if not it.planned]
    soaked, tally = next(iter(series.of(Soaked)), None), _tally(series, faults)
    sheet.metrics |= {name: it for name, it in tally.values.items() if math.isfinite(it)}
    cycles = {it: series.loads(it, arm) for it in sheet.sources if it.scope == "load"}
    blocks = {source: criteria.blocks(loads) for source, loads in cycles.items() if loads}
    for source, pooled in blocks.items():
        sheet.report(source, pooled)
    for fault in faults:
        if fault.hard:
            sheet.fail_for(fault)
            return
    sheet.examine(series)
    sheet.check(sheet.unread(series, arm))
    if not _complete(sheet, series, gate, soaked, {len(loads) for loads in cycles.values()}):
        wholes = {source: samples.pool(found) for source, found in blocks.items()}
        so_far = (
            criteria.as_it_stands(it, wholes.get(it.source, tally))
            for it in sheet.required
            if _only_rises(it)
        )
        sheet.results += [result for result in so_far if result.verdict == "fail"]
        return

    def rule(target: Target) -> Result:
        name = target.metric.name
        if name in GAUGES:
            readings = [(it.at, it.values.get(GAUGES[name], math.nan)) for it in series.of(Gauged)]
            result = stability.leak(target, readings)
        elif target.source.scope == "soak":
            result = criteria.as_it_stands(target, tally)
            result.detail += "".join(
                f"The first: {it.detail}" for it in faults[:1] if name == "faults"
            )
        elif target.criterion.verb == "drifts":
            result = stability.drift(target, cycles[target.source])
        elif name == "throughput.fluctuation":
            result = stability.fluctuation(target, cycles[target.source])
        else:
            result = criteria.against_limit(target, blocks[target.source])
        if gate.rehearsal and not target.metric.counted and result.verdict != "invalid":
            result.verdict, result.change = "inconclusive", None
            result.detail = f"{criteria.TOO_SHORT}: this is a rehearsal."
        if result.value is not None and not result.change:
            sheet.metrics.setdefault(result.metric, result.value)
        return result

    sheet.judge(rule, arm)
    for source, pooled in blocks.items():
        sheet.kept_up(source, [block for block in pooled if isinstance(block, Load)], arm)
        sheet.limit_errors(source, pooled, arm)
    if not gate.arm and arm != list(series.plan.arms)[-1]:
        sheet.note([f'"{gate.name}" soaked the baseline, "{arm}", since no other arm had passed.'])


def _only_rises(target: Target) -> bool:
    """A ceiling that, once broken, no further hours could mend."""
    rises = target.metric.unit is not Unit.FRACTION or target.limit.amount == 0
    return target.metric.counted and target.metric.better == "lower" and rises


def _tally(series: Series, faults: list[Fault]) -> Tally:
    values: dict[str, float] = {"engine.exits": sum(it.kind == "engine exit" for it in faults)}
    if any(soaked.kernel_log_read for soaked in series.of(Soaked)):
        values["faults"] = len(faults)
    if disrupted := series.of(Disrupted):
        # Its effect may come late, so the cycle that follows counts too.
        turns = {each.turn for each in disrupted}
        stalls = [run.stall for run in series.runs if run.turn in turns]
        waits = [math.inf if each.recovery is None else each.recovery for each in disrupted]
        values["recovery.time"] = max(waits + stalls)
    return Tally(values)


def _complete(
    sheet: Sheet, series: Series, gate: SoakGate, soaked: Soaked | None, counts: set[int]
) -> bool:
    gaps = [gap.seconds for gap in series.of(Gap)]
    seconds = soaked.seconds - sum(gaps) if soaked else 0
    length = f"{_time(seconds)}, with {_time(gate.duration)} planned"
    if max(gaps, default=0) > gate.max_gap:
        sheet.incomplete(
            f"Seatrial did not run for {_time(max(gaps))}, so the soak was not continuous. "
            'Was the machine suspended? "max_gap" sets the limit.'
        )
    elif not soaked or seconds < gate.duration or len(counts) > 1 or 0 in counts:
        sheet.incomplete(f"The soak ran whole cycles for {length}.")
    else:
        ran = f'Arm "{soaked.turn.arm}" ran {min(counts):,} cycles in {length}.'
        sheet.check([Check("Complete", True, ran)])
        if gaps:
            sheet.note(
                [f'"{gate.name}" had gaps of {_time(sum(gaps))} in all, which do not count.']
            )
        if gate.rehearsal:
            sheet.note(
                [f'"{gate.name}" is a rehearsal of {_time(seconds)}, not proof of stability.']
            )
        if any(disruption.restart for disruption in gate.disruptions.values()):
            sheet.note(
                [f'"{gate.name}" restarted the engine on purpose, so no process ran throughout.']
            )
        return True
    return False


def _time(seconds: float) -> str:
    return show(seconds, Unit.SECONDS)
