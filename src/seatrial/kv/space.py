"""Spends a medium's budgets of space and wear: starts segments, and evicts others for them."""

import errno
import struct
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

from seatrial.kv.catalog import Catalog
from seatrial.kv.segment import MOST_SLOTS, WEAR, Medium, Segment, Stock, Writer, footprint
from seatrial.kv.spec import Spec
from seatrial.kv.tier import HOT_SHARE, Counters

_WEAR = struct.Struct("<QQ")  # The day in UTC, and the bytes set aside in it.


@dataclass(eq=False)
class Draft:
    """A segment that is being written. The last of its users closes it."""

    segment: Segment
    writer: Writer
    slots: int
    taken: int = 0
    users: int = 1


class Space:
    """One thread takes room, and any gives it back."""

    def __init__(
        self, spec: Spec, medium: Medium, block_size: int, catalog: Catalog, counters: Counters
    ) -> None:
        self._spec, self._medium, self._block_size = spec, medium, block_size
        self._catalog, self._counters = catalog, counters
        self._allowed = spec.budget
        # Eviction takes whole segments, so each is a small part of the budget. It also lists
        # them all, so a large tier has larger ones. S3 sends a whole index with every write.
        size = max(
            min(spec.budget // 16, 16 << 20), min(spec.budget // 64, 1 << 30), spec.budget // 2048
        )
        longest = 1 << 12 if medium.pace.remote else MOST_SLOTS
        self._most_slots = max(1, min(longest, size // footprint(block_size)))
        self._slots = 2
        self._draft: Draft | None = None
        self._unsynced = False
        self._found: set[Segment] = set()
        self._lock = Lock()

    def claim(self) -> None:
        with self._catalog.pulse:
            self._allowed = self._spec.budget - self._medium.claim(self._spec.budget) - _WEAR.size
        if sum(it.size for it in self._catalog.stock()) > self._allowed:
            with self._catalog.pulse, self._medium.locked():
                self._evict(self._allowed, ())

    def take(self, count: int, wanted: int, spare: set[Segment]) -> tuple[Draft, int, int] | None:
        """Up to `count` slots in a row, of `wanted` in all: the draft, the first and how many."""
        if (draft := self._draft or self._start(wanted, spare)) is None:
            return None
        first, count = draft.taken, min(count, draft.slots - draft.taken)
        draft.taken += count
        self._unsynced = True
        with self._lock:
            draft.users += draft.taken < draft.slots  # Or else the write takes over our use.
        self._draft = draft if draft.taken < draft.slots else None
        spare.add(draft.segment)
        return draft, first, count

    def release(self, draft: Draft) -> None:
        with self._lock:
            draft.users -= 1
            last = not draft.users
        if last:
            draft.writer.close(draft.taken)

    def check_draft(self) -> None:
        """Someone may have cleared the tier."""
        if (draft := self._draft) and not self._medium.exists(draft.segment):
            self._draft = None
            self.release(draft)
            self._medium.delete(draft.segment)  # Closing may have brought its index back.

    def rely_on(self, found: Collection[Segment]) -> None:
        """A put found its blocks there already, but their writer may never have synced."""
        self._found.update(found)
        self._unsynced = True

    def sync(self) -> None:
        if self._unsynced:
            if self._draft:
                self._draft.writer.sync()
            self._medium.sync(self._found)
            self._unsynced, self._found = False, set()

    def close(self) -> None:
        with suppress(OSError):
            self.check_draft()
        draft, self._draft = self._draft, None
        if draft:
            self.release(draft)

    def _start(self, wanted: int, spare: Collection[Segment]) -> Draft | None:
        # Segments grow, so that many processes that write little do not reserve the budget away.
        slots = self._slots = min(self._most_slots, max(wanted, 2 * self._slots))
        segment, each = Segment.new(self._block_size), footprint(self._block_size)
        self._catalog.save_touches()
        with self._medium.locked() as alone:
            day, worn = self._wear()
            if self._spec.daily_writes:
                slots = min(slots, (self._spec.daily_writes - worn) // each)
                if slots <= 0:
                    self._counters.add("throttled_blocks", wanted)
                    return None
            if (used := self._evict(self._allowed - slots * each, spare)) is None:
                self._counters.add("refused_blocks", wanted)
                return None
            try:
                writer = self._medium.create(segment, slots)
            except OSError as error:
                # A disk that fills before the budget does would keep the same blocks for ever.
                full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not full or self._evict(used - slots * each, spare) is None:
                    raise
                writer = self._medium.create(segment, slots)
            self._draft = Draft(segment, writer, slots)
            if self._spec.daily_writes:
                self._medium.save(WEAR, _WEAR.pack(day, worn + slots * each))
            if not alone:  # Another may have counted on the same room. Both pick the same victims.
                self._evict(self._allowed, {segment, *spare})
        return self._draft

    def _wear(self) -> tuple[int, int]:
        today = int(time.time() // 86400)
        if self._spec.daily_writes:
            with suppress(FileNotFoundError, struct.error):
                day, worn = _WEAR.unpack(self._medium.load(WEAR))
                if day in (today, today + 1):  # Another host's midnight may come before ours.
                    return day, worn
        return today, 0

    def _evict(self, allowed: int, spare: Collection[Segment]) -> int | None:
        """Returns the bytes left in use, or None, having deleted nothing, if they cannot fit."""
        stock = self._catalog.stock()
        self._found &= {it.segment for it in stock}
        used, victims = sum(it.size for it in stock), []
        for it in _least_valuable_first(stock, HOT_SHARE * self._allowed):
            if used > allowed and it.segment not in spare and not self._medium.is_open(it.segment):
                victims.append(it)
                used -= it.size
        if used > allowed:
            return None
        for it in victims:
            self._catalog.index.drop(it.segment)
            with self._catalog.pulse:
                self._medium.delete(it.segment)
            self._counters.add("evicted_blocks", it.slots)
        return used


def _least_valuable_first(stock: list[Stock], hot_bytes: float) -> list[Stock]:
    """The latest of the hot segments go last. In a tie the newer goes first, as it holds tails."""
    ordinary: list[Stock] = []
    protected: list[Stock] = []
    for it in sorted(stock, key=lambda it: (-it.used, it.segment.id)):
        hot_bytes -= it.size * it.hot
        (protected if it.hot and hot_bytes >= 0 else ordinary).append(it)
    return (protected + ordinary)[::-1]
