"""The exact prefix hit rate of an LRU cache, at every size at once.

A request looks up its leading blocks, and hits until the first that is missing. It then touches
them all from last to first, as vLLM does, so that no block outlives the one before it. A block is
known by its id and all the ids before it, and a partial block takes a whole place.

The blocks that a request shares with one earlier request lie side by side in the LRU stack. So
stack distances are counted once for each such run, and not once for each block.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]

_GOLDEN, _STIRS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's.
_BATCH = 1 << 16  # References worked on at once: they stay in the processor's cache.


@dataclass(frozen=True)
class Curve:
    block_tokens: int
    hit_rates: NDArray[np.float64]
    """By the cache's size in blocks, from none to the size past which nothing is gained."""
    distinct_blocks: int
    _covered: Ints
    """Each request's tokens that have an id."""
    _runs: tuple[Ints, Ints, Ints]
    """Each run's request, the blocks above it in the stack, and its length."""

    def hit_rate(self, blocks: float = np.inf) -> float:
        return float(self.hit_rates[int(min(blocks, len(self.hit_rates) - 1))])

    def blocks_for(self, hit_rate: float) -> int | None:
        """The smallest cache that reaches a hit rate, if any does."""
        size = int(np.searchsorted(self.hit_rates, hit_rate))
        return size if size < len(self.hit_rates) else None

    def hits(self, blocks: float = np.inf) -> Ints:
        """The tokens that each request finds in a cache of this size."""
        request, above, length = self._runs
        found = np.bincount(
            request, np.clip(np.floor(blocks) - above, 0, length), len(self._covered)
        )
        return np.minimum(found.astype(np.int64) * self.block_tokens, self._covered)


def hit_curve(
    ids: Keys, counts: Ints, input_tokens: Ints, block_tokens: int, merge: int = 1
) -> Curve:
    """`ids` holds every request's blocks end to end, and `counts` says how many each has.

    The cache's own blocks may each `merge` several of these.
    """
    keys, covered = _chained(ids, counts), np.minimum(counts * block_tokens, input_tokens)
    if merge > 1:
        keys, counts = _merged(keys, counts, merge)
        block_tokens *= merge
    starts = np.append(0, counts.cumsum())
    first, source, length = _runs(_previous(keys), starts)
    del keys
    request, owner = (np.searchsorted(starts, it, "right") - 1 for it in (first, source))
    depth = first - starts[request]
    # Above a run lies all that was touched since, less what was touched again before this request.
    above = starts[request] - starts[owner + 1] - (_earlier_and_greater(owner, length) - depth)

    size = int((above + length).max(initial=0)) + 1
    open_runs = np.bincount(above + 1, minlength=size + 1)
    np.subtract.at(open_runs, above + length + 1, 1)
    gained = open_runs.cumsum(out=open_runs)[:size]
    gained *= block_tokens
    unfilled = np.maximum((depth + length) * block_tokens - covered[request], 0)
    np.subtract.at(gained, above + length, unfilled)
    hit_rates = gained.cumsum(out=gained) / max(1, input_tokens.sum())
    distinct = int(starts[-1] - length.sum())
    return Curve(block_tokens, hit_rates, distinct, covered, (request, above, length))


def _chained(ids: Keys, counts: Ints) -> Keys:
    """A key for each block that stands for the whole prefix, since some traces' ids do not."""
    keys, starts = np.empty(len(ids), np.uint64), np.append(0, counts.cumsum())
    cuts = np.unique(np.searchsorted(starts, np.append(np.arange(0, len(ids), _BATCH), len(ids))))
    for low, high in pairwise(cuts):
        part, sizes = slice(starts[low], starts[high]), counts[low:high]
        begins = np.repeat(starts[low:high] - starts[low], sizes)
        terms = (np.arange(1, len(begins) + 1) - begins).view(np.uint64) * np.uint64(_GOLDEN)
        terms += ids[part]
        for stir in _STIRS:
            terms ^= terms >> np.uint64(30)
            terms *= np.uint64(stir)
        terms ^= terms >> np.uint64(31)
        sums = terms.cumsum()
        keys[part] = sums - (sums - terms)[begins]
    return keys


def _merged(keys: Keys, counts: Ints, merge: int) -> tuple[Keys, Ints]:
    ends, fewer = counts.cumsum(), -(-counts // merge)
    place = np.arange(1, fewer.sum() + 1) - np.repeat(fewer.cumsum() - fewer, fewer)
    last = np.minimum(np.repeat(ends - counts, fewer) + place * merge, np.repeat(ends, fewer))
    return keys[last - 1], fewer


def _previous(keys: Keys) -> NDArray[np.int32]:
    """Where each key was last seen, or -1."""
    # Sorting values is several times faster than sorting indices, so the index rides in the low
    # bits. A second sort, of what is all but sorted, parts the keys that differ only in those.
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~low
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    previous = np.full(len(keys), -1, np.int32)
    cuts = np.searchsorted(packed, packed[_BATCH::_BATCH] & ~low)
    for part in np.split(packed, cuts):
        places = (part & low).view(np.int64)
        order = np.argsort(whole := keys[places], kind="stable")
        places, whole = places[order], whole[order]
        again = np.flatnonzero(whole[1:] == whole[:-1])
        previous[places[again + 1]] = places[again]
    return previous


def _runs(previous: NDArray[np.int32], starts: Ints) -> tuple[Ints, Ints, Ints]:
    """Where each run begins, where it was last seen, and its length."""
    seen = previous >= 0
    begins = np.ones(len(previous) + 1, bool)
    begins[1:-1] = (np.diff(previous) != seen[1:]) | (seen[1:] != seen[:-1])
    begins[starts] = True
    edges = np.flatnonzero(begins)
    reused = seen[edges[:-1]]
    first = edges[:-1][reused]
    return first, previous[first].astype(np.int64), np.diff(edges)[reused]


def _earlier_and_greater(values: Ints, weights: Ints) -> Ints:
    """For each value, the total weight of the greater ones before it.

    A radix sort from the top bit: a pair is counted at the first bit in which the two differ.
    """
    value, weight = values.astype(np.int32), weights.astype(np.int32)
    total, place = np.zeros_like(value), np.arange(len(value), dtype=np.int32)
    for bit in reversed(range(int(value.max(initial=0)).bit_length())):
        upper = value >> bit
        one = upper & 1
        heavy = weight * one
        before = heavy.cumsum(dtype=np.int32) - heavy
        new_group = np.diff(upper >> 1, prepend=np.int32(-1)) != 0
        total += (before - np.maximum.accumulate(before * new_group)) * (1 - one)
        order = np.argsort(one.astype(bool), kind="stable")
        value, weight, total, place = value[order], weight[order], total[order], place[order]
    found = np.empty(len(value), np.int64)
    found[place] = total
    return found
