import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from seatrial import metrics
from seatrial.judge import distribution, samples, statistics

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(2, 30))
def test_the_mean_agrees_with_scipy(seed, count):
    values = np.random.default_rng(seed).normal(size=count)
    ours, theirs = statistics.mean(values), stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs))


@given(st.integers(0, 50), st.integers(50, 500))
def test_one_cluster_is_plain_clopper_pearson(hits, total):
    ours = statistics.share(np.array([hits], float), np.array([total], float))
    theirs = stats.binomtest(hits, total).proportion_ci(0.9)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=1e-9)


def test_bunched_misses_widen_the_interval():
    totals = np.full(6, 1000.0)
    even = statistics.share(np.full(6, 5.0), totals)
    bunched = statistics.share(np.array([30.0, 0, 0, 0, 0, 0]), totals)
    assert even.high < 0.01 < bunched.high


def test_a_p99_needs_299_requests():
    assert statistics.requests_to_bound(0.01) == 299


@given(seeds, st.integers(6, 12))
def test_the_trend_agrees_with_scipy(seed, count):
    times, values = np.arange(count, dtype=float), np.random.default_rng(seed).normal(size=count)
    ours, line = statistics.trend(times, values, 10), stats.linregress(times, values)
    assert ours.high == pytest.approx(
        10 * (line.slope + stats.t.ppf(0.95, count - 2) * line.stderr)
    )


def test_the_count_that_would_decide_is_the_least_that_does():
    values = np.array([0.1, -0.05, 0.12, 0.0])
    needed = statistics.samples_to_decide(values, 0)
    margins = [stats.t.ppf(0.95, n - 1) * values.std(ddof=1) / n**0.5 for n in (needed - 1, needed)]
    assert margins[1] < values.mean() <= margins[0]


@given(seeds, st.integers(1, 50), st.sampled_from([1, 50, 99, 99.9]))
def test_percentiles_agree_with_numpy(seed, count, percent):
    values = np.random.default_rng(seed).random(count)
    ours = samples.statistic(metrics.LOAD[f"ttft.p{percent}"], distribution.of(values))
    assert ours == pytest.approx(np.percentile(values, percent))


@given(seeds, st.integers(1, 3))
def test_many_timings_are_rounded_up_by_a_thousandth_at_most(seed, merges):
    values = np.random.default_rng(seed).lognormal(-3, 2, 110_000)
    values[:500] = np.inf
    found = distribution.merge(map(distribution.of, np.array_split(values, 7)))
    for _ in range(merges):
        found = distribution.merge([found])
    assert (len(found.values) < 20_000, found.count, found.quantile(0.999)) == (
        True,
        110_000,
        np.inf,
    )
    for share in (0.01, 0.5, 0.99):
        assert 0.99999 < found.quantile(share) / np.quantile(values, share) < 1.00101


@given(seeds, st.integers(6, 12))
def test_the_robust_trend_agrees_with_scipy_or_is_wider(seed, count):
    times, values = np.arange(count, dtype=float), np.random.default_rng(seed).normal(size=count)
    ours, theirs = statistics.robust_trend(times, values, 1), stats.theilslopes(values, times, 0.9)
    assert ours.value == pytest.approx(theirs.slope)
    assert (ours.low <= theirs.low_slope, ours.high >= theirs.high_slope) == (True, True)
