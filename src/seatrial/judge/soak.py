"""The verdict on a soak."""

import math
from collections.abc import Iterator

from seatrial.evidence.records import Disrupted, Fault, Gap, Gauged, Soaked
from seatrial.evidence.verdict import Check, Result
from seatrial.judge import criteria, samples, stability
from seatrial.judge.samples import Load, Tally
from seatrial.judge.series import Series
from seatrial.judge.sheet import Sheet
from seatrial.phrase import Phrase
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
            if faults and name == "faults":
                result.detail += Phrase("The first: {fault}", fault=faults[0].detail)
        elif target.criterion.verb == "drifts":
            result = stability.drift(target, cycles[target.source])
        elif name == "throughput.fluctuation":
            result = stability.fluctuation(target, cycles[target.source])
        else:
            result = criteria.against_limit(target, blocks[target.source])
        if gate.rehearsal and not target.metric.counted and result.verdict != "invalid":
            result.verdict, result.change = "inconclusive", None
            result.detail = Phrase("Too short to judge: this is a rehearsal.")
        if result.value is not None and not result.change:
            sheet.metrics.setdefault(result.metric, result.value)
        return result

    sheet.judge(rule, arm)
    for source, pooled in blocks.items():
        sheet.kept_up(source, [block for block in pooled if isinstance(block, Load)], arm)
        sheet.limit_errors(source, pooled, arm)
    counted = all("accelerators.ecc_uncorrected" in it.values for it in series.of(Gauged))
    if series.evidence.environment.host.accelerators and not counted:
        sheet.note(
            [Phrase("The cards gave no ECC count, so only the kernel log could show an error.")]
        )
    if not gate.arm and arm != list(series.plan.arms)[-1]:
        sheet.note(
            [
                Phrase(
                    '"{gate}" soaked the baseline, "{arm}", since no other arm had passed.',
                    gate=gate.name,
                    arm=arm,
                )
            ]
        )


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
    length = Phrase(
        "{time}, with {planned} planned", time=_time(seconds), planned=_time(gate.duration)
    )
    if max(gaps, default=0) > gate.max_gap:
        sheet.incomplete(
            Phrase(
                "Seatrial did not run for {time}, so the soak was not continuous. "
                'Was the machine suspended? "max_gap" sets the limit.',
                time=_time(max(gaps)),
            )
        )
    elif not soaked or seconds < gate.duration or len(counts) > 1 or 0 in counts:
        sheet.incomplete(Phrase("The soak ran whole cycles for {length}.", length=length))
    else:
        ran = Phrase(
            'Arm "{arm}" ran {count:,} cycles in {length}.',
            arm=soaked.turn.arm,
            count=min(counts),
            length=length,
        )
        sheet.check([Check("Complete", True, ran)])
        sheet.note(_caveats(gate, seconds, gaps))
        return True
    return False


def _caveats(gate: SoakGate, seconds: float, gaps: list[float]) -> Iterator[str]:
    if gaps:
        yield Phrase(
            '"{gate}" had gaps of {time} in all, which do not count.',
            gate=gate.name,
            time=_time(sum(gaps)),
        )
    if gate.rehearsal:
        yield Phrase(
            '"{gate}" is a rehearsal of {time}, not proof of stability.',
            gate=gate.name,
            time=_time(seconds),
        )
    if any(disruption.restart for disruption in gate.disruptions.values()):
        yield Phrase(
            '"{gate}" restarted the engine on purpose, so no process ran throughout.',
            gate=gate.name,
        )


def _time(seconds: float) -> str:
    return show(seconds, Unit.SECONDS)
