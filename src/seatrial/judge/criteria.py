"""Holds samples against one criterion."""

import math
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from seatrial.evidence.requests import Floats
from seatrial.evidence.verdict import Estimate, Result, Verdict
from seatrial.judge import samples, statistics
from seatrial.judge.samples import Load, Sample, Tally
from seatrial.judge.statistics import Interval
from seatrial.metrics import LOAD
from seatrial.metrics.cost import COST
from seatrial.phrase import Phrase, sentences
from seatrial.plan.criteria import OPERATORS
from seatrial.plan.targets import Target
from seatrial.units import Unit, show

MOST_BLOCKS = 12
FAR_WORSE = 1.25
TOO_SHORT = "Too short to judge"
POWER_NEEDED = Phrase(
    "Power must be read three times within a run, and for 90% of it, on every node. "
    "A BMC or a meter is read every 5 s, so make a run last 20 s or more."
)


def unjudged(target: Target, verdict: Verdict, detail: str, value: float = math.nan) -> Result:
    return Result(
        criterion=target.criterion.text,
        metric=target.name,
        meaning=target.metric.meaning,
        better=target.metric.better,
        unit=target.metric.unit,
        verdict=verdict,
        detail=detail,
        value=_finite(value),
    )


def as_it_stands(target: Target, sample: Sample) -> Result:
    """For a count, an inventory or a single probe, where there is nothing to estimate."""
    if target.metric.unit is Unit.TEXT and isinstance(sample, Tally):
        return _matches(target, sample.texts.get(target.metric.name, []))
    value = samples.value(target.metric, sample)
    if math.isnan(value):
        return unread(target)
    holds = math.isfinite(value) and OPERATORS[target.criterion.operator](
        value, target.limit.amount
    )
    result = unjudged(
        target, "pass" if holds else "fail", _no_value(target) if math.isinf(value) else "", value
    )
    result.limit = target.limit.amount
    return result


def _no_value(target: Target) -> Phrase:
    if target.metric.unit is Unit.MONEY:
        return Phrase("No request succeeded within the SLO.")
    return Phrase("Requests failed.")


def _matches(target: Target, texts: list[str]) -> Result:
    """Every device must match, whatever the letter case."""
    if not texts:
        return unread(target)
    pattern = target.criterion.quantity.strip("\"'").lower().replace("[", "[[]")
    holds = all(fnmatchcase(" ".join(text.lower().split()), pattern) for text in texts)
    result = unjudged(target, "pass" if holds else "fail", "")
    result.text = ", ".join(f"{count} × {text}" for text, count in Counter(texts).items())
    return result


def against_limit(target: Target, runs: Sequence[Sample]) -> Result:
    """An absolute limit, over separate runs or over the blocks of a soak."""
    metric, whole = target.metric, samples.pool(runs)
    result = as_it_stands(target, whole)
    if metric.counted and isinstance(whole, Tally):  # Summaries do not add up, so each must hold.
        each = [as_it_stands(target, run) for run in runs]
        return next((it for it in each if it.verdict != "pass"), result)
    if metric.counted or result.verdict == "invalid":
        return result
    values = values_of(target, runs)
    result.runs = recorded(values)
    loads = [run for run in runs if isinstance(run, Load)]
    if metric.quantile is not None and loads:
        result.verdict, result.detail = _tail(target, loads)
    elif not np.isfinite(values).all():
        result.verdict = "fail" if np.isinf(values).any() else "invalid"
    elif len(values) < 2:
        result.verdict, result.detail = "inconclusive", Phrase("One run says nothing of the noise.")
    else:
        mean = statistics.mean(values)
        result.verdict = side(mean, target.criterion.operator, target.limit.amount)
        result.detail = Phrase(
            "90% interval {low} to {high}.",
            low=show(mean.low, metric.unit),
            high=show(mean.high, metric.unit),
        )
    return needs_a_tail(result, target, runs)


def _tail(target: Target, runs: Sequence[Load]) -> tuple[Verdict, str]:
    """A p99 under a limit is at most 1% of requests over it."""
    metric, operator = target.metric, target.criterion.operator
    assert metric.timing is not None
    assert metric.quantile is not None
    groups = [run.timings[metric.timing] for run in runs if run.timings[metric.timing].count]
    totals = np.array([group.count for group in groups], float)
    misses = totals - [
        it.weight_of(OPERATORS[operator](it.values, target.limit.amount) & np.isfinite(it.values))
        for it in groups
    ]
    allowed = 1 - metric.quantile if operator.startswith("<") else metric.quantile
    share = statistics.share(misses, totals)
    verdict = side(share, "<=", allowed)
    if verdict != "fail" and (shortfall := too_few(runs, allowed)):
        return "inconclusive", shortfall
    if verdict == "pass" and misses.any() and len(groups) < 2:
        return "inconclusive", Phrase("One run says nothing of how slow requests bunch.")
    return verdict, Phrase(
        "{misses:,.0f} of {total:,.0f} missed the limit. The true share is "
        "{low} to {high}, and {allowed} is allowed.",
        misses=misses.sum(),
        total=totals.sum(),
        low=_percent(share.low),
        high=_percent(share.high),
        allowed=_percent(allowed),
    )


def too_few(runs: Sequence[Sample], tail: float) -> str | None:
    """Counts requests, not tokens: the gaps of one answer are not independent."""
    ok, failed = (
        np.array([samples.value(LOAD[f"requests.{it}"], run) for run in runs])
        for it in ("ok", "failed")
    )
    count = ok.sum() + np.nansum(failed)  # Unknown where a summary does not say.
    if count < (fewest := statistics.requests_to_bound(tail)):
        return Phrase(
            "Too short to judge: this needs {fewest} requests, and had {count:.0f}.",
            fewest=fewest,
            count=count,
        )
    return None


def needs_a_tail(result: Result, target: Target, runs: Sequence[Sample]) -> Result:
    """A change in the p99 of a few requests is a change in their maximum, and no more."""
    quantile = target.metric.quantile or 0
    ceiling = target.criterion.verb != "is" or target.criterion.operator.startswith("<")
    if (
        result.verdict == "pass"
        and ceiling
        and quantile >= 0.9
        and (shortfall := too_few(runs, 1 - quantile))
    ):
        result.verdict, result.detail = "inconclusive", sentences(result.detail, shortfall)
    return result


def between_arms(target: Target, before: Sequence[Sample], after: Sequence[Sample]) -> Result:
    """The run is the sample: one log ratio, or one difference, for each pair."""
    old, new = values_of(target, before), values_of(target, after)
    relative, lower = target.limit.relative, target.metric.better == "lower"
    if np.isnan(old).any() or np.isnan(new).any():
        result = unread(target)
    elif np.isinf(old).any():
        detail = Phrase("Requests failed in the baseline, so it has no value.")
        if target.metric.unit is Unit.MONEY:
            detail = Phrase("No request met the SLO in a run of the baseline, so it has no value.")
        result = unjudged(target, "invalid", detail)
    elif np.isinf(new).any() or (relative and not lower and not new.all()):
        detail = Phrase("Requests failed in the candidate.")
        if target.metric.unit is Unit.MONEY:
            detail = Phrase("No request met the SLO in a run of the candidate.")
        result = unjudged(target, "fail", detail)
    elif relative and not (old.all() and new.all()):
        detail = Phrase("A run gave zero, so there is no ratio. Use a unit.")
        result = unjudged(target, "invalid", detail)
    else:
        result = needs_a_tail(_paired(target, old, new), target, after)
        if len(old) > 1 and old.all() and new.all():
            result.noise = float(np.log(new / old).std(ddof=1))
    result.runs, result.baseline_runs = recorded(new), recorded(old)
    return result


def _paired(target: Target, old: Floats, new: Floats) -> Result:
    relative, lower = target.limit.relative, target.metric.better == "lower"
    falls = (target.criterion.verb == "improves") == lower
    allowed = -target.limit.amount if falls else target.limit.amount
    changes, limit = (np.log(new / old), math.log1p(allowed)) if relative else (new - old, allowed)
    interval = statistics.mean(changes)
    # "improves >" and "worsens <" exclude the limit itself.
    verdict = side(interval, ("<" if lower else ">") + target.criterion.operator[1:], limit)

    centres = [math.exp(np.log(it).mean()) if relative else float(it.mean()) for it in (old, new)]
    result = unjudged(target, verdict, "", centres[1])
    result.baseline_value = centres[0]
    result.change = estimate(interval, allowed, None if relative else target.metric.unit)
    remark = ""
    tolerated = old * (1 + allowed) if relative else old + allowed
    if lower:
        far_worse = new > FAR_WORSE * np.maximum(old, tolerated)
    else:
        far_worse = new < np.minimum(old, tolerated) / FAR_WORSE
    if len(changes) < 2:
        remark = Phrase("One pair says nothing of the noise.")
    elif verdict == "inconclusive":
        needed = statistics.samples_to_decide(changes, limit)
        remark = (
            Phrase("About {pairs} pairs would decide.", pairs=needed)
            if needed
            else Phrase(
                "It is too near the limit for {pairs} pairs to decide.", pairs=statistics.MAX_PAIRS
            )
        )
    elif verdict == "pass" and far_worse.any():
        result.verdict = "inconclusive"
        remark = Phrase(
            "But in pair {pair} the candidate was far worse.", pair=far_worse.argmax() + 1
        )
    result.detail = sentences(describe(result.change), remark)
    return result


def total(steps: Sequence[Estimate], relative: bool) -> Estimate:
    """The gain over several steps. Each was measured apart, so their errors add in squares."""
    scale = math.log1p if relative else float
    centre = sum(scale(step.value) for step in steps)
    reach = math.hypot(
        *(math.inf if it.high is None else scale(it.high) - scale(it.value) for it in steps)
    )
    return estimate(
        Interval(centre, centre - reach, centre + reach), 0, None if relative else steps[0].unit
    )


def blocks(cycles: Sequence[Sample], most: int = MOST_BLOCKS) -> list[Sample]:
    splits = np.array_split(np.arange(len(cycles)), min(most, len(cycles)))
    return [samples.pool(cycles[split[0] : split[-1] + 1]) for split in splits]


def side(interval: Interval, operator: str, limit: float) -> Verdict:
    ends = [OPERATORS[operator](end, limit) for end in (interval.low, interval.high)]
    return "pass" if all(ends) else "inconclusive" if any(ends) else "fail"


def estimate(interval: Interval, limit: float, unit: Unit | None) -> Estimate:
    """Without a unit, the interval is of a log ratio."""

    def plain(change: float) -> float:
        return change if unit else math.expm1(min(change, 700))

    bounded = math.isfinite(interval.low)
    low, high = (plain(end) if bounded else None for end in (interval.low, interval.high))
    return Estimate(plain(interval.value), low, high, limit, unit or Unit.FRACTION)


def describe(change: Estimate) -> str:
    def signed(value: float) -> str:
        return f"{'−' if value < 0 else '+'}{show(abs(value), change.unit)}"

    if change.low is None or change.high is None:
        return Phrase("{change}.", change=signed(change.value))
    return Phrase(
        "{change} (90% interval {low} to {high}).",
        change=signed(change.value),
        low=signed(change.low),
        high=signed(change.high),
    )


def unread(target: Target) -> Result:
    detail = Phrase("{metric} could not be read, and unknown is no pass.", metric=target.name)
    if target.metric in COST:
        detail = sentences(detail, POWER_NEEDED)
    return unjudged(target, "invalid", detail)


def values_of(target: Target, runs: Sequence[Sample]) -> Floats:
    return np.array([samples.value(target.metric, run) for run in runs], float)


def recorded(values: Floats) -> list[float | None]:
    return [_finite(value) for value in values.tolist()]


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _percent(share: float) -> str:
    return show(share, Unit.FRACTION)
