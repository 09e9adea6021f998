import numpy as np
import pytest
from support.evidence import load, runs, target

from seatrial.judge import criteria, stability
from seatrial.judge.samples import Tally

QUARTER = "chat.ttft.p50 improves >= 25%"
STEADY = [1, 1, 1, 1]


def between(text, before, after):
    return criteria.between_arms(target(text), runs(*before), runs(*after))


@pytest.mark.parametrize(
    ("text", "after", "verdict"),
    [
        (QUARTER, [0.50, 0.52, 0.49, 0.51], "pass"),
        (QUARTER, [0.90, 0.92, 0.89, 0.91], "fail"),
        (QUARTER, [0.70, 0.78, 0.72, 0.76], "inconclusive"),
        (QUARTER, [0.5, 0.5, None, 0.5], "fail"),
        ("chat.ttft.p50 worsens <= 50 ms", [1.01, 1.02, 1.01, 1.02], "pass"),
        ("chat.ttft.p50 worsens <= 50 ms", [1.11, 1.12, 1.11, 1.12], "fail"),
        ("chat.ttft.p50 worsens <= 5%", [0.5, 0.5, 0.5, 0.5], "pass"),
        ("chat.ttft.p50 improves >= 100 ms", [0.95, 0.96, 0.95, 0.96], "fail"),
        ("chat.ttft.p50 improves > 0%", STEADY, "fail"),
    ],
)
def test_three_verdicts(text, after, verdict):
    assert between(text, STEADY, after).verdict == verdict


@pytest.mark.parametrize(("gain", "verdict"), [(1.31, "pass"), (1.27, "fail"), (0.5, "fail")])
def test_where_higher_is_better(gain, verdict):
    after = [load([1], seconds=1 / (gain + noise)) for noise in (0, 0.002, -0.002)]
    found = criteria.between_arms(target("chat.throughput improves >= 29%"), runs(1, 1, 1), after)
    assert found.verdict == verdict


def test_an_undecided_result_says_how_many_pairs_would_decide():
    assert "pairs would decide" in between(QUARTER, STEADY, [0.70, 0.78, 0.72, 0.76]).detail


@pytest.mark.parametrize(
    ("models", "verdict"),
    [(["NVIDIA H100 80GB"] * 2, "pass"), (["NVIDIA H100", "NVIDIA A100"], "fail"), ([], "invalid")],
)
def test_text_must_match_on_every_device(models, verdict):
    found = Tally({}, {"accelerators.model": models})
    assert criteria.as_it_stands(target("accelerators.model == *h100*"), found).verdict == verdict


def test_one_pair_decides_nothing():
    assert between(QUARTER, [100], [1]).verdict == "inconclusive"


def test_one_far_worse_run_withholds_a_pass():
    found = between(QUARTER, [1] * 12, [0.1] * 11 + [1.5])
    assert found.change.high < found.change.limit
    assert (found.verdict, "pair 12" in found.detail) == ("inconclusive", True)


def test_a_failed_baseline_flatters_no_one():
    assert between(QUARTER, [1, None, 1], [0.1, 0.1, 0.1]).verdict == "invalid"


def test_an_unread_value_is_no_pass():
    blind = [load([1], output_tokens=None)] * 3
    relative, absolute = target("throughput worsens <= 5%"), target("throughput <= 99")
    assert criteria.between_arms(relative, blind, blind).verdict == "invalid"
    assert criteria.against_limit(absolute, blind).verdict == "invalid"


@pytest.mark.parametrize(
    ("ttfts", "verdict"),
    [
        ([0.1] * 149, "inconclusive"),
        ([0.1] * 150, "pass"),
        ([0.1] * 140 + [3] * 10, "fail"),
        ([0.1] * 140 + [None] * 10, "fail"),
    ],
    ids=["298 requests", "300 requests", "slow", "failed"],
)
def test_a_tail_limit(ttfts, verdict):
    found = criteria.against_limit(target("ttft.p99 <= 2 s"), [load(ttfts)] * 2)
    assert found.verdict == verdict


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [
        ([1, 1.01, 1], "pass"),
        ([2, 2.01, 2], "fail"),
        ([1, 2, 1], "inconclusive"),
        ([1], "inconclusive"),
    ],
)
def test_an_absolute_limit_on_a_rate(seconds, verdict):
    found = [load([0.1], seconds=each) for each in seconds]
    assert criteria.against_limit(target("throughput >= 2"), found).verdict == verdict


@pytest.mark.parametrize(
    ("cycles", "change", "noise", "verdict"),
    [
        (40, 0.0, 0.005, "pass"),
        (40, 0.2, 0.005, "fail"),
        (40, -0.2, 0.005, "fail"),
        (12, 0.0, 0.2, "inconclusive"),
        (6, 0.0, 0.0, "inconclusive"),
    ],
)
def test_drift(cycles, change, noise, verdict):
    jitter = np.random.default_rng(1).normal(0, noise, cycles)
    found = [load([1 + change * n / cycles + jitter[n]], at=n) for n in range(cycles)]
    assert stability.drift(target("ttft.p50 drifts <= 5%"), found).verdict == verdict


def test_on_the_limit_about_one_trial_in_twenty_passes():
    random, goal = np.random.default_rng(0), target(QUARTER)
    verdicts = [
        criteria.between_arms(
            goal, runs(*random.lognormal(0, 0.05, 4)), runs(*0.75 * random.lognormal(0, 0.05, 4))
        ).verdict
        for _ in range(600)
    ]
    assert 0.025 < verdicts.count("pass") / 600 < 0.075


def days(value):
    """72 hours in cycles of six minutes."""
    return [load([value(n / 10)], at=n * 360) for n in range(720)]


@pytest.mark.parametrize("hour", [3, 7, 71.7])
def test_a_lasting_slowdown_does_not_pass_however_early_or_late(hour):
    found = days(lambda now: 2 if now >= hour else 1)
    assert stability.drift(target("ttft.p50 drifts <= 5%"), found).verdict != "pass"


def test_a_slow_start_is_warm_up():
    found = days(lambda now: 2 if now < 0.2 else 1)
    assert stability.drift(target("ttft.p50 drifts <= 5%"), found).verdict == "pass"


@pytest.mark.parametrize(("swing", "verdict"), [(0.01, "pass"), (0.3, "fail")])
def test_fluctuation(swing, verdict):
    found = [load([1], seconds=1 + swing * (n % 2), at=n) for n in range(20)]
    assert stability.fluctuation(target("throughput.fluctuation <= 5%"), found).verdict == verdict


@pytest.mark.parametrize(("growth", "verdict"), [(0, "pass"), (1e6, "fail"), (np.nan, "invalid")])
def test_a_leak_is_seen_through_the_swings_of_load(growth, verdict):
    readings = [(n, 1e9 + growth * n + 5e9 * (n % 3 > 0)) for n in range(200)]
    assert stability.leak(target("memory.leak <= 100 MB"), readings).verdict == verdict


def test_a_tail_needs_requests_even_between_arms_or_with_many_gaps():
    assert between("ttft.p99 worsens <= 50%", STEADY, STEADY).verdict == "inconclusive"
    chatty = [load([0.1], gaps=[0.01] * 400)] * 2
    assert criteria.against_limit(target("itl.p99 <= 1 s"), chatty).verdict == "inconclusive"


def test_gains_multiply_and_their_errors_add():
    step = between(QUARTER, STEADY, [0.50, 0.52, 0.48, 0.50]).change
    total = criteria.total([step, step], relative=True)
    assert total.value == pytest.approx(-0.75, abs=0.001)
    one, both = ((1 + it.high) / (1 + it.value) for it in (step, total))
    assert both == pytest.approx(one**2**0.5)
