"""Criteria on how a soak changes over time."""

import math
from collections.abc import Sequence

import numpy as np

from seatrial.evidence.verdict import Result, worst
from seatrial.judge import criteria, samples, statistics
from seatrial.judge.criteria import FAR_WORSE, MOST_BLOCKS, side, unjudged
from seatrial.judge.samples import Load, Tally
from seatrial.metrics import LOAD
from seatrial.phrase import Phrase, sentences
from seatrial.plan.targets import Target
from seatrial.units import Unit, show

FEWEST_BLOCKS = 6
WARM_UP_SHARE, LONGEST_WARM_UP = 0.1, 900


def warm_up(times: Sequence[float]) -> int:
    """How many cycles to leave out. Few, since a drive's cache can run out in the first hours."""
    seconds = min(WARM_UP_SHARE * (times[-1] - times[0]), LONGEST_WARM_UP)
    return max(1, int(np.searchsorted(times, times[0] + seconds)))


def _too_short(target: Target, count: int, value: float = math.nan) -> Result:
    detail = Phrase(
        "Too short to judge: this needs {fewest} cycles after warm-up, and had {count}.",
        fewest=FEWEST_BLOCKS,
        count=count,
    )
    return unjudged(target, "inconclusive", detail, value)


def drift(target: Target, cycles: Sequence[Load]) -> Result:
    """The change from start to end, in either direction, along a line through the blocks."""
    steady = cycles[warm_up([cycle.at for cycle in cycles]) :]
    if len(steady) < FEWEST_BLOCKS:
        return _too_short(target, len(steady), samples.value(target.metric, samples.merge(cycles)))
    blocks = [block for block in criteria.blocks(steady) if isinstance(block, Load)]
    values = criteria.values_of(target, blocks)
    if np.isnan(values).any():
        return criteria.unread(target)
    if not (np.isfinite(values) & (values > 0)).all():
        return unjudged(target, "fail", Phrase("Requests failed, so a block has no value."))
    span = (steady[-1].at - steady[0].at) * len(steady) / (len(steady) - 1)
    interval = statistics.trend(np.array([block.at for block in blocks]), np.log(values), span)
    allowed, usual = target.limit.amount, float(np.median(values))
    sides = {side(interval, "<=", math.log1p(allowed))}
    if allowed < 1:
        sides.add(side(interval, ">=", math.log1p(-allowed)))
    result = unjudged(target, worst(sides), "", usual)
    result.change = criteria.estimate(interval, math.copysign(allowed, interval.value), None)
    result.runs, result.detail = criteria.recorded(values), criteria.describe(result.change)

    # A step in the first hour or the last minutes barely tilts a line through 72 hours.
    few, far = max(3, len(steady) // 300), FAR_WORSE * (1 + allowed)
    for when, end in [(Phrase("began"), steady[:few]), (Phrase("ended"), steady[-few:])]:
        value = samples.value(target.metric, samples.merge(end))
        if result.verdict == "pass" and not usual / far <= value <= usual * far:
            result.verdict = "inconclusive"
            but = Phrase(
                "But it {when} at {value}.", when=when, value=show(value, target.metric.unit)
            )
            result.detail = sentences(result.detail, but)
    return criteria.needs_a_tail(result, target, blocks)


def fluctuation(target: Target, cycles: Sequence[Load]) -> Result:
    """The standard deviation of the cycles' throughput, as a share of its mean."""
    steady = cycles[warm_up([cycle.at for cycle in cycles]) :]
    if len(steady) < FEWEST_BLOCKS:
        return _too_short(target, len(steady))
    rates = np.array([samples.value(LOAD["throughput"], cycle) for cycle in steady])
    spread = float(rates.std(ddof=1) / rates.mean()) if rates.any() else math.inf
    return criteria.as_it_stands(target, Tally({target.metric.name: spread}))


def leak(target: Target, readings: Sequence[tuple[float, float]]) -> Result:
    """Growth over the soak, from each block's lowest reading, which load does not inflate."""
    if not readings or any(math.isnan(value) for _, value in readings):
        return criteria.unread(target)
    steady = np.array(readings[warm_up([at for at, _ in readings]) :])
    if len(steady) < FEWEST_BLOCKS:
        return _too_short(target, len(steady))
    blocks = np.array_split(steady, min(MOST_BLOCKS, len(steady)))
    times, minima = np.array([(block[:, 0].mean(), block[:, 1].min()) for block in blocks]).T
    growth = statistics.robust_trend(times, minima, readings[-1][0] - readings[0][0])
    verdict = side(growth, target.criterion.operator, target.limit.amount)
    detail = Phrase(
        "90% interval {low} to {high}.",
        low=show(growth.low, Unit.BYTES),
        high=show(growth.high, Unit.BYTES),
    )
    result = unjudged(target, verdict, detail, growth.value)
    result.runs, result.limit = criteria.recorded(minima), target.limit.amount
    return result
