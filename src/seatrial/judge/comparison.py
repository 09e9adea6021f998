"""The verdict on one arm against another."""

from collections.abc import Callable

from seatrial.evidence.records import Fault
from seatrial.evidence.verdict import Check, Result
from seatrial.judge import criteria, samples
from seatrial.judge.samples import Sample
from seatrial.judge.series import Series
from seatrial.judge.sheet import DEFAULT_ERROR_RATE, Sheet, commonest_error
from seatrial.metrics import LOAD
from seatrial.phrase import Phrase, sentences
from seatrial.plan.targets import Source, Target
from seatrial.units import Unit, show


def of_trial(sheet: Sheet, series: Series, baseline: str, candidate: str, pairs: int) -> None:
    for fault in series.of(Fault):
        if fault.turn.arm == candidate:
            sheet.fail_for(fault)
        else:
            sheet.check([Check("A healthy baseline", False, fault.detail)])
        return
    sheet.examine(series)
    sheet.check(sheet.unread(series, candidate))
    counts = [len(series.samples(it, arm)) for it in sheet.sources for arm in (baseline, candidate)]
    if set(counts) != {pairs}:
        sheet.incomplete(
            Phrase(
                'Arm "{arm}" has {count} of the {pairs} planned pairs.',
                arm=candidate,
                count=min(counts),
                pairs=pairs,
            )
        )
        return
    for source in sheet.sources:
        for arm in (baseline, candidate):
            sheet.kept_up(source, series.loads(source, arm), arm)
    of_runs(sheet, series.samples, baseline, candidate)


def of_runs(
    sheet: Sheet, runs: Callable[[Source, str], list[Sample]], baseline: str, candidate: str
) -> None:
    """The statistics alone, which are the same for runs made elsewhere."""

    def rule(target: Target) -> Result:
        before, after = runs(target.source, baseline), runs(target.source, candidate)
        if not after or len(before) != len(after):
            detail = Phrase(
                '"{baseline}" has {before} runs of this and "{arm}" {after}. They must pair up.',
                baseline=baseline,
                before=len(before),
                arm=candidate,
                after=len(after),
            )
            return criteria.unjudged(target, "invalid", detail)
        if target.criterion.verb != "is":
            result = criteria.between_arms(target, before, after)
            result.baseline = baseline
            return result
        result = criteria.against_limit(target, after)
        if len(after) == 1 and not target.metric.counted and result.verdict != "invalid":
            result.verdict, result.detail = (
                "inconclusive",
                Phrase("One pair says nothing of the noise."),
            )
        return result

    sheet.judge(rule, candidate)
    for source in sheet.sources:
        before, after = runs(source, baseline), runs(source, candidate)
        sheet.report(source, before, [f"{baseline}."])
        sheet.report(source, after, [f"{candidate}.", ""])
        if after:
            sheet.limit_errors(source, after, candidate)
        # Failures make a baseline look slow, and so make any candidate look good.
        for run in before:
            if (rate := samples.value(LOAD["error_rate"], run)) > DEFAULT_ERROR_RATE:
                detail = Phrase(
                    '{share} of a run failed on the baseline, "{baseline}".',
                    share=show(rate, Unit.FRACTION),
                    baseline=baseline,
                )
                sheet.check([Check("A healthy baseline", False, detail + commonest_error(run))])


def add_totals(results: list[Result], earlier: list[Result]) -> None:
    """`earlier` are the results of the steps that passed before this one."""
    for result in results:
        steps, arm = [result], result.baseline
        for step in reversed(earlier):
            same = step.change and result.change and step.change.unit == result.change.unit
            if same and (step.metric, step.arm) == (result.metric, arm):
                steps.append(step)
                arm = step.baseline
        if len(steps) > 1 and result.change:
            relative = result.change.unit != result.unit
            result.total = criteria.total([it.change for it in steps if it.change], relative)
            total = Phrase(
                'Against "{arm}": {change}', arm=arm, change=criteria.describe(result.total)
            )
            result.detail = sentences(result.detail, total)
