"""The RAM tier: fixed slots in one huge-page arena. Blocks that are read again outlast the rest."""

import time
from collections import OrderedDict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from threading import Lock

import numpy as np

from seatrial import directio
from seatrial.kv.tier import HOT_SHARE, Block, Counters, Mask, Pace, Place, Put, checksum, copy


class RamTier:
    name, up = "ram", True
    pace = Pace(readers=4, writers=1, speed=10e9)

    def __init__(self, budget: int, block_size: int) -> None:
        self.budget, self.counters = budget, Counters()
        self._block_size, self._slots = block_size, budget // block_size
        self._arena = directio.allocate(self._slots * block_size)
        self._untouched = iter(range(self._slots))
        self._free: list[int] = []
        self._places: dict[bytes, Place] = {}
        # Each held block is in one of these, least recently used first.
        self._cold: OrderedDict[bytes, None] = OrderedDict()
        self._hot: OrderedDict[bytes, None] = OrderedDict()
        self._cleared = 0.0
        self._lock = Lock()

    def catch_up(self, *, needed: bool) -> None:
        """No other process writes here."""

    def holds(self, digests: Sequence[bytes]) -> Mask:
        return np.fromiter(map(self._places.__contains__, digests), np.bool_, len(digests))

    def locate(self, digests: Sequence[bytes]) -> list[Place | None]:
        return list(map(self._places.get, digests))

    def held_blocks(self) -> int:
        return len(self._places)

    def cold_slots(self) -> int:
        return self._slots - len(self._hot)

    def read(
        self, digests: Sequence[bytes], places: Sequence[Place], into: Sequence[memoryview]
    ) -> list[bool]:
        sound = []
        for digest, place, buffer in zip(digests, places, into, strict=True):
            # No lock: the copy is what gets checked, so a slot reused meanwhile is just a miss.
            copy(self._slot(place[1]), buffer)
            sound.append(checksum(digest, buffer) == place[2])
            if not sound[-1]:
                with self._lock:
                    if self._places.get(digest) is place:
                        self._free.append(self._remove(digest))
                        self.counters.add("bad_blocks")
        self.counters.add("read_bytes", sum(sound) * self._block_size)
        return sound

    def suspect(self, digests: Sequence[bytes], places: Sequence[Place]) -> None:
        """Memory does not hang."""

    def writes(self, put: Put, run_blocks: Callable[[], int]) -> Iterator[Callable[[], None]]:
        spare, step = set(put.chain), run_blocks()
        self.touch(put.chain)

        def write(start: int) -> None:
            with put.lease.held() as ours:
                if ours:
                    self.keep(put.blocks[start : start + step], spare, put.began, "written_bytes")

        return (partial(write, start) for start in range(0, len(put.blocks), step))

    def keep(
        self, blocks: Sequence[Block], spare: Container[bytes], began: float, count: str
    ) -> None:
        """Work that `began` before the tier was last cleared leaves nothing in it."""
        for digest, buffer in blocks:
            if digest in self._places:
                continue
            if began <= self._cleared or (slot := self._take_slot(spare)) is None:
                self.counters.add("refused_blocks")
                continue
            copy(buffer, self._slot(slot))
            place = 0, slot, checksum(digest, buffer)
            with self._lock:
                if began > self._cleared and self._places.setdefault(digest, place) is place:
                    self._cold[digest] = None
                    self.counters.add(count, self._block_size)
                else:
                    self._free.append(slot)

    def _slot(self, slot: int) -> memoryview:
        return self._arena[slot * self._block_size : (slot + 1) * self._block_size]

    def _take_slot(self, spare: Container[bytes]) -> int | None:
        with self._lock:
            if self._free:
                return self._free.pop()
            if (slot := next(self._untouched, None)) is not None:
                return slot
            oldest = next(iter(self._cold), None)
            if oldest is None or oldest in spare:
                return None
            self.counters.add("evicted_blocks")
            return self._remove(oldest)

    def _remove(self, digest: bytes) -> int:
        del (self._hot if digest in self._hot else self._cold)[digest]
        return self._places.pop(digest)[1]

    def touch(self, chain: Sequence[bytes], hot: int = 0) -> None:
        with self._lock:
            for position in reversed(range(len(chain))):
                if (digest := chain[position]) in self._hot:
                    self._hot.move_to_end(digest)
                elif digest in self._cold:
                    del self._cold[digest]
                    (self._hot if position < hot else self._cold)[digest] = None
            while len(self._hot) > HOT_SHARE * self._slots:
                self._cold[self._hot.popitem(last=False)[0]] = None

    def flush(self) -> None:
        """Nothing here outlives the process."""

    def clear(self) -> None:
        with self._lock:
            self._cleared = time.monotonic()
            self._free += map(self._remove, list(self._places))

    def close(self) -> None:
        self.clear()
        self._arena = memoryview(b"")
