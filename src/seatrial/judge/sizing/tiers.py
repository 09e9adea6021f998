"""What a trace asks of a tier of each size."""

import math

import numpy as np
from numpy.typing import NDArray

from seatrial.evidence.trace import TraceArrays
from seatrial.geometry import Footprint
from seatrial.judge.hit_curve import hit_curve
from seatrial.judge.sizing.restore import prefix_bytes
from seatrial.plan.sizing import Sizing

_DAY, _POINTS = 86400, 200


class Traffic:
    """Each block carries what it takes to resume at its end, so that a hit can end at any."""

    def __init__(self, asked: Sizing, trace: TraceArrays, footprint: Footprint | None) -> None:
        self._asked, self._trace, self._footprint = asked, trace, footprint
        size = trace.block_tokens or asked.state_every
        merge = -(-asked.state_every // size) if footprint and footprint.state else 1
        self._block_tokens = size * merge
        self._block_bytes = int(prefix_bytes(footprint, self._block_tokens)) if footprint else 0
        self.curve = None
        if len(trace.block_ids):
            self.curve = hit_curve(
                trace.block_ids, trace.block_counts, trace.input_tokens, size, merge
            )
        self._duration, self._window, self._window_ends = 0.0, asked.peak_window, None
        if trace.times is not None:
            self._duration = float(trace.times[-1] - trace.times[0])
            # In whole microseconds, or rounding would let in requests at a window's very end.
            times = np.rint(trace.times * 1e6)
            window = _whole_steps(times, round(asked.peak_window * 1e6))
            self._window = window / 1e6
            if times[-1] - times[0] >= window:
                self._window_ends = np.searchsorted(times, times + window)

    def summary(self) -> dict[str, float]:
        trace, count = self._trace, len(self._trace.input_tokens)
        found: dict[str, float] = {"trace.requests": count}
        if trace.times is not None:
            found["trace.duration"] = self._duration
            found["trace.peak_window"] = self._window
        if self._window_ends is not None:
            found["trace.request_rate"] = count / self._duration
            found["trace.request_rate.peak"] = self._peak(np.ones(count))
        for side, tokens in [("input", trace.input_tokens), ("output", trace.output_tokens)]:
            ranked = np.quantile(tokens, [0.5, 0.99, 1], method="inverted_cdf").tolist()
            values = zip(
                ["mean", "p50", "p99", "max"], [tokens.mean().item(), *ranked], strict=True
            )
            found |= {f"trace.{side}_tokens.{name}": value for name, value in values}
        return found

    def blocks_in(self, capacity: int) -> int:
        return capacity // self._block_bytes

    def points(self) -> list[dict[str, float]]:
        """The curve at sizes that are evenly spaced on a log scale."""
        largest = len(self.curve.hit_rates) - 1 if self.curve else 0
        sizes = np.geomspace(1, largest, _POINTS).round() if largest else np.empty(0)
        return [self._point(int(size)) for size in np.unique(sizes)]

    def tier(self, blocks: int) -> dict[str, float]:
        found = self._point(blocks)
        if not (self.curve and self._footprint) or self._window_ends is None:
            return found
        hits = self.curve.hits(blocks)
        in_ram = np.minimum(hits, self.curve.hits(self.blocks_in(self._asked.ram or 0)))
        # RAM spares the tier its blocks, but a hit that ends past them needs a later state.
        spared = self._footprint.per_token * in_ram + self._footprint.per_window_token * np.maximum(
            0, in_ram - np.maximum(0, hits - self._footprint.window)
        )
        reads = np.where(hits > in_ram, prefix_bytes(self._footprint, hits) - spared, 0)
        found["tier.read_bandwidth"] = self._peak(reads)
        found |= self._writes(self._trace.input_tokens - hits)
        if blocks:
            written = found["tier.bytes_written_per_day"]
            found["tier.drive_writes_per_day"] = written / found["tier.capacity"]
        return found

    def saving_everything(self) -> dict[str, float]:
        """The most that a tier could be asked to write."""
        return self._writes(self._trace.input_tokens)

    def _point(self, blocks: int) -> dict[str, float]:
        rate = self.curve.hit_rate(blocks) if self.curve else 0
        found = {"tier.hit_rate": rate, "tier.tokens": blocks * self._block_tokens}
        return found | ({"tier.capacity": blocks * self._block_bytes} if self._footprint else {})

    def _writes(self, tokens: NDArray[np.int64]) -> dict[str, float]:
        if not self._footprint or self._window_ends is None:
            return {}
        whole, rest = np.divmod(tokens, self._block_tokens)
        writes = whole * float(self._block_bytes) + prefix_bytes(self._footprint, rest)
        return {
            "tier.write_bandwidth": self._peak(writes),
            "tier.bytes_written_per_day": float(writes.sum()) * _DAY / self._duration,
        }

    def _peak(self, amounts: NDArray[np.float64]) -> float:
        """The highest rate over any window. The busiest one starts at a request."""
        sums = np.append(0, amounts.cumsum())
        return float((sums[self._window_ends] - sums[:-1]).max()) / self._window


def _whole_steps(times: NDArray[np.float64], window: float) -> float:
    """Where a coarse clock gives most requests the same time as another, a window is rounded up.

    Mooncake's ticks every 3 s, so a window of 10 s would be charged with 12 s of requests.
    """
    gaps = np.diff(times)
    steps = gaps[gaps > 0]
    if not 0 < len(steps) <= len(gaps) / 2:
        return window
    step = float(steps.min())
    return math.ceil(window / step) * step
