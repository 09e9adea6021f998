import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from seatrial.evidence import requests
from seatrial.judge import sweep
from seatrial.judge.samples import of_requests
from seatrial.measure.load import prompts, script
from seatrial.measure.load.calls import Audience, Writer
from seatrial.measure.load.endpoint import Endpoint
from seatrial.plan.workloads import Level, Restore, Slo, Synthetic, Trace

WORDS = prompts.vocabulary(prompts.WORDS)


def conversations(round=0, **settings):
    workload = Synthetic(**{"requests": 4000} | settings)
    return list(script.synthetic(workload, workload.levels[0], round))


def texts(workload, found, salt=0):
    writer = Writer(Audience([Endpoint("127.0.0.1", 1)], "m", WORDS), workload, salt)
    bodies = (writer.call(each).message.partition(b"\r\n\r\n")[2] for each in found)
    return [json.loads(body)["prompt"].split() for body in bodies]


@pytest.mark.parametrize(("burstiness", "variation"), [(1, 1), (0.25, 2), (100, 0.1)])
def test_arrivals_have_the_rate_and_the_burstiness(burstiness, variation):
    gaps = np.diff([each.due for each in conversations(rate=50, burstiness=burstiness)])
    assert (gaps.mean(), gaps.std() / gaps.mean()) == pytest.approx((0.02, variation), rel=0.08)


def test_bursts_keep_the_rate():
    dues = [each.due for each in conversations(rate=50, burst=8)]
    assert (len(set(dues)), dues[-1]) == (500, pytest.approx(80, rel=0.1))


def test_a_ramp_is_linear_in_time():
    dues = [each.due for each in conversations(rate=10, ramp_to=90, burstiness=100)]
    assert np.histogram(dues, 4)[0] / 20 == pytest.approx([20, 40, 60, 80], rel=0.05)


@pytest.mark.parametrize(
    ("length", "mean", "deviation"), [("500-1500", 1000, 289), ("1000~300", 1000, 300)]
)
def test_lengths(length, mean, deviation):
    drawn = np.array([each.asks[0].lengths[0] for each in conversations(input_tokens=length)])
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), rel=0.06)


def test_a_mix_follows_its_weights():
    found = conversations(mix=[{"weight": 3}, {"stream": False, "turns": 2}])
    assert np.mean([each.stream for each in found]) == pytest.approx(0.75, abs=0.02)
    assert all(len(each.asks) == 2 - each.stream for each in found)


def test_a_round_repeats_its_shape_and_a_salt_its_words():
    settings = {"requests": 5, "input_tokens": "20-90", "rate": 5}
    assert conversations(**settings) == conversations(**settings) != conversations(1, **settings)
    said = [texts(Synthetic(**settings), conversations(**settings), salt) for salt in (1, 1, 2)]
    assert said[0] == said[1]
    assert all(one[:8] != other[:8] for one, other in zip(said[0], said[2], strict=True))


def test_shared_prefixes_give_the_hit_rate():
    settings = {"requests": 60, "input_tokens": 100, "hit_rate": "60%", "prefixes": 3}
    said = texts(Synthetic(**settings), found := conversations(**settings))
    assert [len({tuple(each[:end]) for each in said}) for end in (60, 66)] == [3, 60]
    assert sum(each.asks[0].reusable for each in found) == 57 * 60


def test_a_restored_prompt_ends_by_quoting_itself_from_different_depths():
    workload = Restore(conversations=6, input_tokens=400, output_tokens=1)
    said = texts(workload, script.restore(workload, range(6), 1, again=False))
    depths = sorted(
        " ".join(each).index(" ".join(each[-12:])) / len(" ".join(each)) for each in said
    )
    assert {len(each) for each in said} == {400}
    assert all(0.03 < later - earlier < 0.3 for earlier, later in pairwise(depths))


def test_a_rate_that_a_few_requests_never_reached_is_not_within_the_slo():
    burst = of_requests(requests.table([requests.Request(0, 0, 1, 1)] * 4), Slo(ttft=2), seconds=1)
    curve = {Level("r", 100): burst}
    assert sweep.highest_within_slo(curve) is sweep.next_level(curve, has_slo=True) is None


def test_block_hashes_become_prompts_with_the_same_sharing(tmp_path):
    rows = [(0, 40, [1, 2, 3]), (500, 50, [1, 2, 4, 5]), (900, 20, [6, 2])]
    lines = (
        json.dumps({"timestamp": t, "input_length": n, "output_length": 1, "hash_ids": ids})
        for t, n, ids in rows
    )
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    workload = Trace(file=str(tmp_path / "t.jsonl"), block_tokens=16, speed=2)
    found = list(script.trace(workload, workload.levels[0], WORDS, Path()))
    first, second, third = texts(workload, found)
    assert (first[:32] == second[:32], first[32:40] == second[32:40], first[:8] == third[:8]) == (
        True,
        False,
        False,
    )
    assert [(it.due, it.asks[0].reusable) for it in found] == [(0, 0), (0.25, 32), (0.45, 0)]
    assert list(map(len, [first, second, third])) == [40, 50, 20]


@pytest.mark.parametrize(("slo", "knee", "highest"), [(None, 8, None), (Slo(latency=2.55), 8, 20)])
def test_a_sweep_finds_the_knee_and_the_edge_of_the_slo(slo, knee, highest):
    """The server takes a second for each request, eight at a time."""
    curve, level = {}, Level("c", 1)
    while level:
        latency = max(1, level.value / 8)
        table = requests.table([requests.Request(0, 0, latency, latency)] * 100)
        curve[level] = of_requests(table, slo, seconds=100 * latency / level.value)
        level = sweep.next_level(curve, bool(slo))
    assert (sweep.knee(curve), sweep.highest_within_slo(curve)) == (
        ("c", knee),
        highest and ("c", highest),
    )
    assert len(curve) <= 9
