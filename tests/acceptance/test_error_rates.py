"""How often the real judging code passes, in simulated trials whose truth is known."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import signal, stats
from support.evidence import target

from seatrial.evidence import requests
from seatrial.judge import criteria, samples, stability

TRIALS = 2000
WITHIN_RUN, BETWEEN_RUNS, CORRELATION = 0.3, 0.05, 0.9


def correlated(random, shape, correlation):
    """Standard normal values, each like the one before it."""
    shocks = random.normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks)


def run(ttfts, at=0.0):
    count = len(ttfts)
    columns = {
        field.name: pa.array(np.zeros(count), "float64").cast(field.type)
        for field in requests.SCHEMA
        if field.name not in ("gaps", "error")
    }
    columns |= {
        "ttft": ttfts,
        "gaps": pa.ListArray.from_arrays(np.zeros(count + 1, "int32"), pa.array([], "float32")),
        "error": pa.nulls(count, "string"),
    }
    return samples.of_requests(pa.table(columns, requests.SCHEMA), seconds=1, at=at)


def runs(random, count, size, median):
    logs = WITHIN_RUN * correlated(random, (count, size), CORRELATION)
    return [
        run(each) for each in median * np.exp(logs + random.normal(0, BETWEEN_RUNS, (count, 1)))
    ]


def rate(name, trial, trials=TRIALS):
    random = np.random.default_rng(0)
    found = sum(trial(random).verdict == "pass" for _ in range(trials)) / trials
    print(f"\n{name}: {found:.1%} of {trials} passed")
    return found


@pytest.mark.parametrize(
    ("pairs", "gain"), [(4, 0.25), (6, 0.25), (6, 0.30), (6, 0.35), (12, 0.30)]
)
def test_ratios(pairs, gain):
    goal = target("ttft.p50 improves >= 25%")

    def trial(random):
        return criteria.between_arms(
            goal, runs(random, pairs, 1000, 1), runs(random, pairs, 1000, 1 - gain)
        )

    if gain == 0.25:
        assert rate(f"{pairs} pairs, on the limit", trial) <= 0.06
    else:
        assert rate(f"{pairs} pairs, a true gain of {gain:.0%}", trial, 400) >= 0.3


@pytest.mark.parametrize("over", [0.01, 0.005, 0.0025])
def test_tail_limits(over):
    goal = target("ttft.p99 <= 1 s")
    median = np.exp(-stats.norm.isf(over) * np.hypot(WITHIN_RUN, BETWEEN_RUNS))

    def trial(random):
        return criteria.against_limit(goal, runs(random, 6, 2000, median))

    found = rate(f"6 runs of 2,000 with {over:.2%} over", trial, TRIALS if over == 0.01 else 400)
    assert found <= 0.12 if over == 0.01 else found >= 0.3


@pytest.mark.parametrize("drift", [0.05, 0.025, 0.0])
def test_drift(drift):
    """72 hourly cycles. Each is 2% off, and like the hour before it."""
    goal, hours = target("ttft.p50 drifts <= 5%"), np.arange(72)

    def trial(random):
        levels = np.log1p(drift) * hours / 71 + 0.02 * correlated(random, 72, 0.37)
        ttfts = np.exp(
            levels[:, None] + WITHIN_RUN / 10 * correlated(random, (72, 100), CORRELATION)
        )
        return stability.drift(goal, [run(each, 3600 * hour) for hour, each in enumerate(ttfts)])

    found = rate(f"a true drift of {drift:.1%}", trial, 1000 if drift == 0.05 else 200)
    assert found <= 0.07 if drift == 0.05 else found >= 0.3
