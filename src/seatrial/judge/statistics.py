"""Intervals at 90%, so that each end is a one-sided test at 5%."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # It loads `special` on first use.

from seatrial.evidence.requests import Floats

ALPHA = 0.05
MAX_PAIRS = 1000


@dataclass(frozen=True)
class Interval:
    value: float
    low: float = -math.inf
    high: float = math.inf


def _t(freedom: int) -> float:
    return float(scipy.special.stdtrit(freedom, 1 - ALPHA))


def mean(samples: Floats) -> Interval:
    """Student's t. One sample bounds nothing."""
    centre, count = float(samples.mean()), len(samples)
    if count < 2:
        return Interval(centre)
    reach = margin(float(samples.std(ddof=1)), count)
    return Interval(centre, centre - reach, centre + reach)


def samples_to_decide(samples: Floats, limit: float) -> int | None:
    """How many would put the interval clear of the limit, if the mean and spread held."""
    gap, spread = abs(float(samples.mean()) - limit), float(samples.std(ddof=1))
    counts = range(len(samples) + 1, MAX_PAIRS + 1)
    return next((n for n in counts if margin(spread, n) < gap), None)


def share(hits: Floats, totals: Floats) -> Interval:
    """Clopper-Pearson for a share counted in clusters, such as runs.

    Slow requests come in bunches, so the count is cut to the number of independent requests
    that would vary as much as the clusters do (Korn and Graubard's effective sample size).
    """
    total, clusters = float(totals.sum()), len(totals)
    rate = float(hits.sum()) / total
    effective = total
    if clusters > 1 and (spread := float(((hits - rate * totals) ** 2).sum())) > 0:
        variance = spread * clusters / (clusters - 1) / total**2
        few_clusters = (float(scipy.special.ndtri(1 - ALPHA)) / _t(clusters - 1)) ** 2
        effective = min(total, rate * (1 - rate) / variance * few_clusters)
    hit, miss = rate * effective, (1 - rate) * effective
    low = float(scipy.special.betaincinv(hit, miss + 1, ALPHA)) if hit else 0.0
    high = float(scipy.special.betaincinv(hit + 1, miss, 1 - ALPHA)) if miss else 1.0
    return Interval(rate, low, high)


def requests_to_bound(allowed_share: float) -> int:
    """The fewest requests, none of them over a limit, that bound the share over it."""
    return math.ceil(math.log(ALPHA) / math.log1p(-allowed_share))


def trend(times: Floats, values: Floats, span: float) -> Interval:
    """The change over `span` along the least-squares line."""
    times, values = times - times.mean(), values - values.mean()
    leverage = float(np.square(times).sum())
    slope = float(times @ values) / leverage
    freedom = len(times) - 2
    error = math.sqrt(float(np.square(values - slope * times).sum()) / freedom / leverage)
    reach = _t(freedom) * error
    return Interval(slope * span, (slope - reach) * span, (slope + reach) * span)


def robust_trend(times: Floats, values: Floats, span: float) -> Interval:
    """The same by Theil and Sen: the median slope between two points, with Kendall's interval."""
    first, second = np.triu_indices(count := len(times), 1)
    changes = np.sort((values[second] - values[first]) / (times[second] - times[first])) * span
    reach = float(scipy.special.ndtri(1 - ALPHA)) * math.sqrt(
        count * (count - 1) * (2 * count + 5) / 18
    )
    outside = max(0, math.floor((len(changes) - reach) / 2) - 1)
    return Interval(
        float(np.median(changes)), float(changes[outside]), float(changes[-1 - outside])
    )


def margin(noise: float, pairs: int) -> float:
    """Half the width of the interval that so many pairs would give."""
    return _t(pairs - 1) * noise / math.sqrt(pairs) if pairs > 1 else math.inf
