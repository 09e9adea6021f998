"""Writes puts to one tier in the order they came, and gives way to its reads."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from threading import Condition

from seatrial import directio
from seatrial.kv import threads
from seatrial.kv.order import Gauge
from seatrial.kv.ram import RamTier
from seatrial.kv.tier import RUN_BYTES, SHORT_RUN_BYTES, Put, Tier, leading

_WARY_SECONDS = 1  # For this long after a read, one short write at a time, as more may follow.
_LONGEST_YIELD = 0.02  # Reads that never pause still let a short run through this often.


class Writes:
    def __init__(self, tier: Tier, reads: Gauge, block_size: int, deadline: float) -> None:
        self._tier, self._reads, self._deadline = tier, reads, deadline
        self._stride = directio.aligned(block_size)
        self._yields = not tier.pace.remote and not isinstance(tier, RamTier)
        self._planner = threads.Pool("plan", 1)
        self._writers = threads.Pool("write", tier.pace.writers)
        self._pulse, self._changed = threads.Pulse(), Condition()
        self._unfinished: set[Put] = set()
        self._users: Counter[Put] = Counter()
        self._failed: set[Put] = set()
        self._digests: dict[Put, set[bytes]] = {}  # Of the puts that have been started.
        self._in_flight, self._closed = 0, False
        self._lost: Exception | None = None
        self._told: tuple[float, Exception | None] = 0.0, None  # The last loss that was raised.

    def submit(self, put: Put) -> None:
        """Its lease ends with how many leading blocks the tier then holds."""
        with self._changed:
            if not self._closed and not self._hung():
                self._unfinished.add(put)
                self._planner.submit(partial(self._plan, put))
                return
        self._give_up({put})

    def expire(self) -> None:
        """Gives up on all that is queued, if the tier is hung."""
        if self._hung():
            with self._changed:
                puts, self._unfinished = self._unfinished, set()
            self._give_up(puts)

    def _hung(self) -> bool:
        return self._pulse.silence() >= self._deadline

    def _give_up(self, puts: set[Put]) -> None:
        if puts and self._hung():
            self._tier.counters.add("timeouts", len(puts))
            self._note_loss(threads.no_answer(self._tier.name))
        for put in puts:
            put.lease.end(0)

    def flush(self) -> None:
        began = time.monotonic()
        try:
            self._after_earlier_puts(self._tier.flush)
        finally:
            with self._changed:
                if self._lost:
                    self._told, self._lost = (time.monotonic(), self._lost), None
                when, lost = self._told
        if lost and when >= began:  # Every flush that was under way hears of it.
            raise lost

    def close(self) -> None:
        try:
            self._after_earlier_puts(self._tier.close, last=True)
        finally:
            self._planner.submit(self._writers.close)
            self._planner.close()

    def _after_earlier_puts(self, work: Callable[[], None], *, last: bool = False) -> None:
        def run() -> None:
            with self._changed:
                self._changed.wait_for(lambda: not self._in_flight)
            with self._pulse:
                work()

        with self._changed:
            if self._closed:
                return
            self._closed, done = last, self._planner.submit(run)
        try:
            threads.result(done, self._pulse, self._deadline, self._tier.name)
        finally:
            self.expire()

    def _plan(self, put: Put) -> None:
        digests = {block.digest for block in put.blocks}
        with self._changed:
            # Or a block that is on its way would be written twice.
            self._changed.wait_for(lambda: all(map(digests.isdisjoint, self._digests.values())))
            self._users[put], self._digests[put] = 1, digests
        try:
            runs = self._tier.writes(put, self._run_blocks)
            while not put.lease.ended and put not in self._failed:
                with self._pulse:
                    run = next(runs, None)
                if run is None:
                    break
                self._await_turn(len(put.blocks) * self._stride)
                with self._changed:
                    self._in_flight += 1
                    self._users[put] += 1
                self._writers.submit(partial(self._write, put, run))
        except Exception as error:
            self._note_loss(error)
        self._leave(put)

    def _wary(self) -> bool:
        recent = time.monotonic() - self._reads.last < _WARY_SECONDS
        return self._yields and (recent or self._reads.runs > 0)

    def _run_blocks(self) -> int:
        return max(1, (SHORT_RUN_BYTES if self._wary() else RUN_BYTES) // self._stride)

    def _await_turn(self, size: int) -> None:
        with self._changed:
            most = self._tier.pace.writers + 1  # The one more keeps the threads fed.
            self._changed.wait_for(lambda: self._in_flight < (1 if self._wary() else most))
        until = time.monotonic() + _LONGEST_YIELD * min(1, size / SHORT_RUN_BYTES)
        while self._yields and self._reads.runs and time.monotonic() < until:
            time.sleep(0.002)

    def _write(self, put: Put, run: Callable[[], None]) -> None:
        try:
            with self._pulse:
                run()
        except Exception as error:
            self._failed.add(put)
            self._note_loss(error)
        self._leave(put, runs=1)

    def _leave(self, put: Put, runs: int = 0) -> None:
        with self._changed:
            self._in_flight -= runs
            self._users[put] -= 1
            if last := not self._users[put]:
                del self._users[put], self._digests[put]
                self._unfinished.discard(put)
                self._failed.discard(put)
                # Before the next put is planned, which may evict.
                self._tier.touch(put.chain)
                held = self._tier.holds([block.digest for block in put.blocks])
            self._changed.notify_all()
        if last:
            put.lease.end(leading(held))

    def _note_loss(self, error: Exception) -> None:
        self._tier.counters.add("write_errors")
        if not self._lost:
            threads.report(self._tier.name, error)
        self._lost = error.with_traceback(None)  # Its frames hold a caller's buffers.
