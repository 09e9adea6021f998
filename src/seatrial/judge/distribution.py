"""Many timings in bounded memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seatrial.evidence.requests import Floats

EXACT_UP_TO = 100_000
_BIN = math.log(1.001)
_SHORTEST = 1e-6


@dataclass(frozen=True, slots=True)
class Distribution:
    """Exact while small. Past that, each value is rounded up by at most 0.1%."""

    values: NDArray[np.float32]
    weights: Floats | None
    total: float
    largest: float
    """NaN if any value is unknown."""

    @property
    def count(self) -> float:
        return len(self.values) if self.weights is None else float(self.weights.sum())

    def weight_of(self, chosen: NDArray[np.bool_]) -> float:
        return float(chosen.sum() if self.weights is None else self.weights[chosen].sum())

    def quantile(self, share: float) -> float:
        """NumPy's linear method, written out since NumPy makes NaN of an infinite neighbour."""
        rank = share * (self.count - 1)
        ranks = [math.floor(rank), math.ceil(rank)]
        if self.weights is None:
            below, above = np.partition(self.values, ranks)[ranks].tolist()
        else:
            below, above = self.values[
                np.searchsorted(self.weights.cumsum(), ranks, "right")
            ].tolist()
        return float(above if math.isinf(above) else below + (above - below) * (rank - ranks[0]))


def of(values: Floats, largest: float = -math.inf) -> Distribution:
    """`largest` is for a sample that may have missed the largest value."""
    return merge(
        [
            Distribution(
                values.astype(np.float32),
                None,
                float(values.sum()),
                float(values.max(initial=largest)),
            )
        ]
    )


def merge(parts: Iterable[Distribution]) -> Distribution:
    parts = list(parts)
    total, largest = sum(it.total for it in parts), float(np.max([it.largest for it in parts]))
    if all(it.weights is None for it in parts) and sum(it.count for it in parts) <= EXACT_UP_TO:
        return Distribution(np.concatenate([it.values for it in parts]), None, total, largest)
    first, size = math.floor(math.log(_SHORTEST) / _BIN), 32_000  # A microsecond to two years.
    counts = np.zeros(size)
    for part in parts:
        values = np.nan_to_num(part.values, nan=np.inf, posinf=np.inf).clip(_SHORTEST).astype(float)
        # The allowance keeps a value that is already an edge in its own bin.
        bins = (np.ceil(np.log(values) / _BIN - 1e-3) - first).clip(0, size - 1).astype(int)
        found = np.bincount(bins, part.weights)
        counts[: len(found)] += found
    used = np.flatnonzero(counts)
    edges = np.where(used == size - 1, np.inf, np.exp((used + first) * _BIN))
    return Distribution(edges.astype(np.float32), counts[used], total, largest)
