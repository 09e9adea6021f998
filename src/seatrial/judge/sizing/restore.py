"""How long conversations take to restore, and when recomputing them is faster."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seatrial.geometry import Footprint, Geometry
from seatrial.plan.sizing import Sizing

LONGEST = 1 << 20
"""Lengths are searched for a break-even up to here, or to the one asked about."""


def prefix_bytes(footprint: Footprint, tokens: ArrayLike) -> NDArray[np.float64]:
    """What it takes to resume after this many tokens."""
    tokens = np.asarray(tokens, float)
    windowed = footprint.per_window_token * np.minimum(tokens, footprint.window)
    return np.asarray(footprint.per_token * tokens + windowed + footprint.state * (tokens > 0))


def times(
    asked: Sizing, footprint: Footprint, geometry: Geometry | None, tokens: int
) -> dict[str, float]:
    count, each = asked.conversations or 1, int(prefix_bytes(footprint, tokens))
    found: dict[str, float] = {"kv.conversation_bytes": each, "restore.bytes": count * each}
    if asked.bandwidth:
        found["restore.time"] = asked.latency + count * each / asked.bandwidth
    if (prefill := _prefill_time(asked, geometry, tokens)) is not None:
        found["recompute.time"] = count * float(prefill)
    return found


def break_even(
    asked: Sizing, footprint: Footprint, geometry: Geometry | None, tokens: int
) -> dict[str, float]:
    """The bandwidth is for the conversations asked about, and the length for one alone."""
    lengths = np.arange(1, max(LONGEST, tokens) + 1) if asked.bandwidth else np.arange(0)
    if (prefill := _prefill_time(asked, geometry, lengths)) is None:
        return {}
    found = {}
    if tokens:
        wave = times(asked, footprint, geometry, tokens)
        if (spare := wave["recompute.time"] - asked.latency) > 0:
            found["break_even.bandwidth"] = wave["restore.bytes"] / spare
    elif asked.prefill_rate and footprint.per_token:
        found["break_even.bandwidth"] = footprint.per_token * asked.prefill_rate
    if asked.bandwidth:
        slower = asked.latency + prefix_bytes(footprint, lengths) / asked.bandwidth > prefill
        if not slower[-1]:
            found["break_even.tokens"] = int(lengths[slower][-1]) + 1 if slower.any() else 0
    return found


def _prefill_time(
    asked: Sizing, geometry: Geometry | None, tokens: ArrayLike
) -> NDArray[np.float64] | None:
    lengths = np.asarray(tokens, float)
    if asked.tflops and geometry:
        return np.asarray(geometry.prefill_flops(lengths) / (asked.tflops * 1e12))
    return lengths / asked.prefill_rate if asked.prefill_rate else None
