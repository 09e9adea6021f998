"""Moves blocks up to faster tiers: those that are read a second time, and those prefetched.

A first read promotes nothing. So a scan displaces nothing, and a cold restore pays for no copy.
"""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from seatrial.kv.backlog import Backlog
from seatrial.kv.ram import RamTier
from seatrial.kv.reads import Reads
from seatrial.kv.restore import Restore
from seatrial.kv.tier import Block, Tier

_REMEMBERED = 1 << 20  # Reads. A later one overwrites an earlier at random.


class Warming:
    def __init__(self, tiers: Sequence[Tier], reads: Reads, backlog: Backlog) -> None:
        self._tiers, self._reads, self._backlog = tiers, reads, backlog
        self._ram = tiers[0] if isinstance(tiers[0], RamTier) else None
        self._read = np.zeros(_REMEMBERED, np.uint32)
        self._prefetches: dict[bytes, Restore] = {}  # By their last digest.
        self._lock = Lock()

    def note_get(self, digests: Sequence[bytes]) -> int:
        """Returns how many leading blocks have been asked for before."""
        words = np.frombuffer(b"".join(digests), np.uint32)
        cells, tags = words[::4] % _REMEMBERED, words[1::4]
        seen = np.flatnonzero(self._read[cells] == tags)
        self._read[cells] = tags
        if self._prefetches:  # One that is overtaken would only read the same blocks again.
            for overtaken in filter(None, map(self._prefetches.get, digests)):
                self._reads.cancel(overtaken)
        if self._ram and len(seen):
            self._ram.touch(digests)  # Or promoting the tail could evict the head.
        return int(seen[-1]) + 1 if len(seen) else 0

    def prefetch(self, digests: Sequence[bytes]) -> None:
        if not self._ram or not digests or digests[-1] in self._prefetches:
            return
        last = digests[-1]
        with self._lock:
            queued = sum(len(it.digests) for it in self._prefetches.copy().values())
            digests = digests[: max(0, self._ram.cold_slots() - queued)]
            self._ram.touch(digests)
            if last in self._prefetches or self._ram.holds(digests).all():
                return
            for tier in self._tiers:
                tier.catch_up(needed=False)
            places = [tier.locate(digests) for tier in self._tiers]
            restore = Restore(digests, None, places, ram=True, hot=len(digests))
            self._prefetches[last] = restore
        restore.lease.future.add_done_callback(lambda _: self._prefetches.pop(last))
        self._reads.submit(restore, "low")

    def cancel(self) -> None:
        for restore in self._prefetches.copy().values():
            self._reads.cancel(restore)

    def promote(self, restore: Restore, source: int, at: list[int], blocks: list[Block]) -> None:
        """`blocks` were just read from tier `source`, and are `at` these places in the chain."""
        if self._ram:
            self._ram.keep(blocks, restore.chain, restore.began, "promoted_bytes")
        for tier in range(bool(self._ram), source if restore.buffers is not None else 0):
            places = restore.places[tier]
            lacking = [block for n, block in zip(at, blocks, strict=True) if not places[n]]
            if lacking and self._tiers[tier].up:
                self._backlog.promote(tier, lacking, restore.digests[: max(at) + 1])
