"""Which restore a tier serves next, and how much it asks of its device at once."""

import math
from bisect import insort
from collections.abc import Iterator

from seatrial.kv.restore import Restore
from seatrial.kv.tier import RUN_BYTES, SHORT_RUN_BYTES, Pace

SHARES = {"high": 16, "normal": 4, "low": 1}
# A restore ranks as if it had come after this many times its own bytes had been read. So the
# shortest of a burst goes first, and none is overtaken for longer than that.
AGEING = 4
_MEMORY = 0.5  # Seconds of reading that a speed is averaged over.


class Queue:
    def __init__(self, tiers: int) -> None:
        self.restores: dict[Restore, str] = {}
        """All that are unfinished, with their classes."""
        self._read = dict.fromkeys(SHARES, 0)
        # For each tier and class: the restores it can serve, and the blocks had, over the share.
        self._lines = [{it: list[Restore]() for it in SHARES} for _ in range(tiers)]
        self._spent = [dict.fromkeys(SHARES, 0.0) for _ in range(tiers)]
        self._in_line: set[tuple[int, Restore]] = set()

    def add(self, restore: Restore, priority: str) -> None:
        restore.due = self._read[priority] + AGEING * restore.waiting
        self.restores[restore] = priority
        self.offer(restore)

    def offer(self, restore: Restore) -> None:
        """To the tiers that can serve it, which change when one fails."""
        for tier, lines in enumerate(self._lines):
            if restore.next_for(tier) is not None and (tier, restore) not in self._in_line:
                self._in_line.add((tier, restore))
                insort(lines[self.restores[restore]], restore, key=lambda it: it.due)

    def turns(self, tier: int) -> Iterator[tuple[str, Restore, int]]:
        """Each restore with its class, and the next block that the tier would read."""
        for priority in sorted(SHARES, key=self._spent[tier].__getitem__):
            line, at = self._lines[tier][priority], 0
            while at < len(line):
                if (block := line[at].next_for(tier)) is None:
                    self._in_line.remove((tier, line.pop(at)))
                else:
                    yield priority, line[at], block
                    at += 1

    def charge(self, tier: int, priority: str, blocks: int) -> None:
        spent = self._spent[tier]
        for other in SHARES:  # A class that had nothing to read saves nothing up.
            spent[other] = max(spent[other], spent[priority])
        spent[priority] += blocks / SHARES[priority]
        self._read[priority] += blocks


class Gauge:
    """A tier's measured speed, and the load on it."""

    def __init__(self, pace: Pace) -> None:
        self.runs = self.bytes = 0
        self.last = -math.inf
        """When a read last began on the idle tier, or ended."""
        self._pace, self._busy_since = pace, 0.0
        self._read, self._seconds = pace.speed * 1e-3, 1e-3

    @property
    def speed(self) -> float:
        return self._read / self._seconds

    def begin(self, size: int, now: float) -> None:
        if not self.runs:
            self.last = self._busy_since = now
        self.runs, self.bytes = self.runs + 1, self.bytes + size

    def end(self, size: int, now: float, *, timed: bool) -> None:
        self.runs, self.bytes = self.runs - 1, self.bytes - size
        if timed:
            kept = math.exp((self.last - now) / _MEMORY)
            self._read = kept * self._read + size
            self._seconds = kept * self._seconds + now - self.last
        self.last = now

    def room(self, now: float) -> int:
        """The bytes to ask for in one more read, or zero.

        What the device has been asked for cannot be reordered, so that is kept to a few
        milliseconds' worth, and fewest while a burst may still be arriving.
        """
        if self.runs >= self._pace.readers:
            return 0
        if self._pace.remote:
            return RUN_BYTES
        busy = now - self._busy_since if self.runs else 0
        window = max(4 * SHORT_RUN_BYTES, self.speed * min(0.05, 0.01 + busy / 4))
        if self.runs >= 2 and self.bytes >= window:
            return 0
        return int(min(RUN_BYTES, window / 2))
