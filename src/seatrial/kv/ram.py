"""The RAM tier: fixed slots in one huge-page arena, least recently used out first."""

from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock

import numpy as np

from seatrial import directio
from seatrial.kv.tier import Block, Counters


class RamTier:
    def __init__(self, budget: int, block_size: int) -> None:
        self.name = "ram"
        self.counters = Counters()
        slots = budget // block_size
        arena = directio.allocate(slots * block_size)
        self._slots = np.frombuffer(arena, np.uint8).reshape(slots, block_size)
        self._untouched = iter(range(slots))
        self._free: list[int] = []
        self._held: OrderedDict[bytes, tuple[int, int]] = OrderedDict()  # slot, checksum
        self._lock = Lock()

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._held

    def read(self, blocks: Sequence[Block]) -> set[bytes]:
        sound = set()
        for block in blocks:
            if (entry := self._held.get(block.digest)) is None:
                continue
            # No lock: the copy is what gets checked, so a slot reused meanwhile is just a miss.
            slot, checksum = entry
            np.copyto(np.frombuffer(block.buffer, np.uint8), self._slots[slot])
            if block.checksum() == checksum:
                sound.add(block.digest)
                continue
            with self._lock:
                if self._held.get(block.digest) is entry:
                    self._free.append(self._held.pop(block.digest)[0])
                    self.counters.add("bad_blocks")
        self.counters.add("read_bytes", len(sound) * self._slots.shape[1])
        return sound

    def write(self, blocks: Sequence[Block], chain: Sequence[bytes]) -> None:
        spare = set(chain)
        self.touch(chain)
        for block in blocks:
            if block.digest in self._held:
                continue
            if (slot := self._take_slot(spare)) is None:
                return
            np.copyto(self._slots[slot], np.frombuffer(block.buffer, np.uint8))
            entry = slot, block.checksum()
            with self._lock:
                if self._held.setdefault(block.digest, entry) is not entry:
                    self._free.append(slot)
            self.counters.add("written_bytes", len(block.buffer))

    def _take_slot(self, spare: set[bytes]) -> int | None:
        with self._lock:
            if self._free:
                return self._free.pop()
            if (slot := next(self._untouched, None)) is not None:
                return slot
            oldest = next(iter(self._held), None)
            if oldest is None or oldest in spare:
                return None
            self.counters.add("evicted_blocks")
            return self._held.pop(oldest)[0]

    def touch(self, chain: Sequence[bytes]) -> None:
        with self._lock:
            for digest in reversed(chain):
                if digest in self._held:
                    self._held.move_to_end(digest)

    def flush(self) -> None:
        """Nothing here outlives the process."""

    def clear(self) -> None:
        with self._lock:
            self._free += [slot for slot, _ in self._held.values()]
            self._held.clear()

    def close(self) -> None:
        self.clear()
        self._slots = self._slots[:0].copy()
