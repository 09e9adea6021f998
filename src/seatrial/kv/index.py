"""Finds blocks by digest, in 32 bytes a block: a few sorted arrays, merged as they grow."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seatrial.kv.segment import Segment
from seatrial.kv.tier import Mask, Place

_Column = NDArray[Any]
_GROWTH, _SMALLEST = 8, 1024  # Each level is this many times the next, and at least this long.


class _Level(NamedTuple):
    high: _Column
    low: _Column
    number: _Column
    """The segment's. Zero is never live, and marks a struck entry."""
    slot: _Column
    checksum: _Column


class Index:
    """Searching takes no lock: levels are replaced whole."""

    def __init__(self) -> None:
        self.segments: dict[int, Segment] = {}
        self._numbers: dict[Segment, int] = {}
        self._next_number = count(1)
        self._live = np.zeros(64, np.bool_)
        self._levels: list[_Level] = []
        self._lock = Lock()

    def holds(self, digests: Sequence[bytes]) -> Mask:
        held = np.zeros(len(digests), np.bool_)
        for _, asked, _ in self._matches(*_halves(digests)):
            held[asked] = True
        return held

    def numbers(self, digests: Sequence[bytes]) -> _Column:
        """Each block's segment, or zero."""
        numbers = np.zeros(len(digests), np.uint32)
        for level, asked, at in self._matches(*_halves(digests)):
            numbers[asked] = level.number[at]
        return numbers

    def locate(self, digests: Sequence[bytes]) -> list[Place | None]:
        found = np.zeros((3, len(digests)), np.uint64)
        for level, asked, at in self._matches(*_halves(digests)):
            found[:, asked] = level.number[at], level.slot[at], level.checksum[at]
        return [place if place[0] else None for place in zip(*found.tolist(), strict=True)]

    def held_blocks(self) -> int:
        return sum(int(np.count_nonzero(self._live[level.number])) for level in self._levels)

    def learn(self, found: Iterable[tuple[Segment, int, _Column]], *, new: bool = False) -> None:
        """Takes records, each lot with its segment and first slot. `new` ones cannot be known."""
        with self._lock:
            parts = []
            for segment, first, records in found:
                # Equal halves are a fill pattern. Its many copies would stall a search.
                wanted = (records["checksum"] != 0) & (records["high"] != records["low"])
                number = self._numbers.get(segment)
                if number is None:
                    number = self._enrol(segment)
                elif not new:
                    for level, asked, at in self._matches(records["high"], records["low"]):
                        same = (level.number[at] == number) & (level.slot[at] == first + asked)
                        level.number[at[same & (records["checksum"][asked] == 0)]] = 0
                        wanted[asked[same]] = False
                slots = np.flatnonzero(wanted).astype(np.uint32)
                kept = records if len(slots) == len(records) else records[slots]
                numbers = np.broadcast_to(np.uint32(number), len(slots))
                if len(slots):
                    slots += np.uint32(first)
                    parts.append(
                        _Level(kept["high"], kept["low"], numbers, slots, kept["checksum"])
                    )
            if parts:
                self._add(parts)

    def strike(self, digests: Sequence[bytes], number: int) -> None:
        with self._lock:
            for level, _, at in self._matches(*_halves(digests)):
                level.number[at[level.number[at] == number]] = 0

    def drop(self, segment: Segment) -> None:
        """Its entries go when their level is next merged."""
        with self._lock:
            if number := self._numbers.pop(segment, None):
                self._live[number] = False
                del self.segments[number]

    def _enrol(self, segment: Segment) -> int:
        number = self._numbers[segment] = next(self._next_number)
        if number == len(self._live):
            self._live = np.concatenate([self._live, np.zeros_like(self._live)])
        self.segments[number], self._live[number] = segment, True
        return number

    def _add(self, parts: list[_Level]) -> None:
        levels, size = self._levels.copy(), sum(len(part.high) for part in parts)
        kind: Any = "quicksort" if size > _SMALLEST else "stable"  # That one merges sorted runs.
        while levels and len(levels[-1].high) < max(_SMALLEST, _GROWTH * size):
            parts.append(levels.pop())
            size += len(parts[-1].high)
        columns = list(zip(*parts, strict=True))
        order = np.concatenate(columns[0]).argsort(kind=kind)
        if not (live := self._live[np.concatenate(columns[2])]).all():
            order = order[live[order]]
        merged = _Level(*(np.concatenate(column)[order] for column in columns))
        self._levels = [*levels, merged] if len(order) else levels

    def _matches(self, high: _Column, low: _Column) -> Iterator[tuple[_Level, _Column, _Column]]:
        """Every live copy: which of the digests, and where in which level. The newest come last."""
        for level in self._levels:
            at = level.high.searchsorted(high)
            asked = np.flatnonzero(level.high.take(at, mode="clip") == high)
            at = at[asked]
            while len(asked):
                good = (level.low[at] == low[asked]) & self._live[level.number[at]]
                yield level, asked[good], at[good]
                at = at + 1
                more = (level.high.take(at, mode="clip") == high[asked]) & (at < len(level.high))
                asked, at = asked[more], at[more]


def _halves(digests: Sequence[bytes]) -> tuple[_Column, _Column]:
    words = np.frombuffer(b"".join(digests), "<u8")
    return words[::2], words[1::2]
