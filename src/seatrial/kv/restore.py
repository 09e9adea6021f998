"""One `get` or `prefetch`: which tier may read which of its blocks, and how far it has come."""

import time
from collections import deque
from collections.abc import Sequence
from functools import cached_property

from seatrial.kv.threads import Lease
from seatrial.kv.tier import Place

_WAITING, _READING, _DONE = range(3)


class Restore:
    """Changed under the scheduler's lock only. Tiers go by their position in the store."""

    def __init__(
        self,
        digests: Sequence[bytes],
        buffers: Sequence[memoryview] | None,
        places: list[list[Place | None]],
        *,
        ram: bool,
        hot: int = 0,
        lent: memoryview | None = None,
    ) -> None:
        self.lent = lent
        """The memory that the buffers lie in, if a device may write to it."""
        self.digests, self.buffers, self.places, self.hot = digests, buffers, places, hot
        self.lease, self.began = Lease(), time.monotonic()
        self.due = 0.0
        """Its rank in the queue, lowest first."""
        copies = [len(row) - row.count(None) for row in zip(*places, strict=True)]
        self.count = copies.index(0) if 0 in copies else len(copies)
        """How many leading blocks may yet come back."""
        self._state, self._front = bytearray(self.count), 0
        self._queues: list[deque[int]] = []
        for tier, own in enumerate(places):
            mine = [n for n in range(self.count) if own[n]]
            if ram and tier:
                mine = [n for n in mine if not places[0][n]]
            elif ram and buffers is None:
                self.finish(mine)
                mine = []
            # A tier starts with what it alone can give.
            self._queues.append(deque(sorted(mine, key=copies.__getitem__)))

    @cached_property
    def chain(self) -> frozenset[bytes]:
        return frozenset(self.digests)

    @property
    def waiting(self) -> int:
        return self._state.count(_WAITING, self._front, self.count)

    @property
    def complete(self) -> bool:
        return self._front >= self.count

    def next_for(self, tier: int) -> int | None:
        queue = self._queues[tier]
        while queue and (queue[0] >= self.count or self._state[queue[0]] != _WAITING):
            queue.popleft()
        return queue[0] if queue else None

    def take(self, tier: int, most: int) -> list[int]:
        queue, state, taken = self._queues[tier], self._state, list[int]()
        while queue and len(taken) < most:
            if (n := queue.popleft()) < self.count and state[n] == _WAITING:
                state[n] = _READING
                taken.append(n)
        return taken

    def finish(self, blocks: Sequence[int]) -> None:
        for n in blocks:
            self._state[n] = _DONE
        while self._front < self.count and self._state[self._front] == _DONE:
            self._front += 1

    def fail(self, tier: int, blocks: Sequence[int]) -> None:
        """Hands blocks to the other tiers that hold them. One that none holds ends the chain."""
        for n in reversed(blocks):
            self.places[tier][n], self._state[n] = None, _WAITING
            holders = [other for other, places in enumerate(self.places) if places[n]]
            for other in holders:
                self._queues[other].appendleft(n)
            if not holders:
                self.count = min(self.count, n)
        self._queues[tier] = deque(n for n in self._queues[tier] if self.places[tier][n])

    def abandon(self, tier: int) -> None:
        self.fail(tier, self.take(tier, len(self._state)))
