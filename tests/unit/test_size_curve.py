import random
from collections import OrderedDict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seatrial.judge import hit_curve

BLOCK = 4


def brute_force(requests, size, merge=1):
    """Each request's hit tokens in a real LRU, whose keys are whole prefixes."""
    cache, hits = OrderedDict(), []
    for ids, tokens in requests:
        prefixes = [tuple(ids[: end + merge]) for end in range(0, len(ids), merge)]
        found = next((n for n, it in enumerate(prefixes) if it not in cache), len(prefixes))
        hits.append(min(tokens, BLOCK * len(prefixes[found - 1])) if found else 0)
        for prefix in reversed(prefixes):
            cache[prefix] = None
            cache.move_to_end(prefix)
            if len(cache) > size:
                cache.popitem(last=False)
    return hits


def curve_of(requests, merge=1):
    ids = np.array([it for each, _ in requests for it in each], np.uint64)
    counts, tokens = np.array([(len(each), tokens) for each, tokens in requests]).T
    return hit_curve.hit_curve(ids, counts, tokens, BLOCK, merge)


def check(requests, sizes, merge=1):
    curve, total = curve_of(requests, merge), sum(tokens for _, tokens in requests)
    for size in sizes:
        hits = brute_force(requests, size, merge)
        assert curve.hits(size).tolist() == hits
        assert curve.hit_rate(size) == sum(hits) / total
        least = curve.blocks_for(sum(hits) / total)
        assert curve.hit_rate(least) == curve.hit_rate(size)
        assert least == 0 or curve.hit_rate(least - 1) < curve.hit_rate(size)
    assert curve.blocks_for(curve.hit_rate() + 1e-9) is None


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from([0, 1, 2**64 - 1]), max_size=6), st.integers(-3, 3)),
        min_size=1,
        max_size=15,
    ),
    st.sampled_from([1, 1, 2, 3]),
)
def test_the_curve_equals_a_brute_force_lru_at_every_size(drawn, merge):
    requests = [(ids, max(1, BLOCK * len(ids) + rest)) for ids, rest in drawn]
    check(requests, range(sum(len(ids) for ids, _ in requests) + 2), merge)


def test_branching_conversations_over_several_batches(monkeypatch):
    monkeypatch.setattr(hit_curve, "_BATCH", 16)
    draw, requests = random.Random(0), [([0], BLOCK)]
    for _ in range(400):
        earlier = draw.choice(requests[-60:])[0]
        ids = earlier[: draw.randrange(25)] + draw.choices(range(50), k=draw.randint(1, 6))
        requests.append((ids, BLOCK * len(ids) - draw.randrange(BLOCK)))
    check(requests, [1, 7, 30, 100, 250, 10_000])
    prefixes = {tuple(ids[: n + 1]) for ids, _ in requests for n in range(len(ids))}
    assert curve_of(requests).distinct_blocks == len(prefixes)


def test_a_block_after_a_different_one_is_no_hit():
    assert curve_of([([1, 2, 3], 12), ([9, 2, 3], 12), ([1, 9, 3], 12)]).hits().tolist() == [
        0,
        0,
        4,
    ]


def test_keys_that_differ_only_in_their_low_bits_stay_apart():
    keys = np.array([1, 2, 1, 3, 2, 1], np.uint64)
    assert hit_curve._previous(keys).tolist() == [-1, -1, 0, -1, 1, 2]
