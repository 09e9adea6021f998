"""Serves restores. Each tier's threads take the next run that it holds, so all read at once.

Storage is read into memory of our own and checked there. A read that hangs cannot be called off,
and in the caller's buffers it would land after they had been handed back and used again. Only a
caller who will drop its memory after a miss can do without that copy.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Condition, Lock
from typing import cast

from seatrial import directio
from seatrial.kv import threads
from seatrial.kv.order import Gauge, Queue
from seatrial.kv.ram import RamTier
from seatrial.kv.restore import Restore
from seatrial.kv.tier import RUN_BYTES, Block, Place, Tier, copy

_MOST_HUNG = 64  # Threads. A tier that has swallowed this many is asked for no more.
Promote = Callable[[Restore, int, list[int], list[Block]], None]


@dataclass(eq=False)
class _Run:
    restore: Restore
    blocks: list[int]
    digests: list[bytes]
    places: list[Place]
    began: float = field(default_factory=time.monotonic)
    answered: bool = False
    """Only copying is left, which cannot hang."""

    @property
    def in_place(self) -> bool:
        in_a_row = self.blocks == list(range(self.blocks[0], self.blocks[-1] + 1))
        return self.restore.lent is not None and in_a_row


@dataclass
class _Lane:
    number: int
    tier: Tier
    gauge: Gauge
    work: Condition
    runs: set[_Run] = field(default_factory=set)
    scratch: list[memoryview] = field(default_factory=list)
    idle: int = 0
    hung: int = 0
    roused: bool = False
    """A thread is on its way to look for work."""


class Reads:
    def __init__(self, tiers: Sequence[Tier], block_size: int, promote: Promote) -> None:
        self._block_size, self._stride = block_size, directio.aligned(block_size)
        self._promote = promote
        self._lock, self._queue, self._closed = Lock(), Queue(len(tiers)), False
        self._lanes = [
            _Lane(number, tier, Gauge(tier.pace), Condition(self._lock))
            for number, tier in enumerate(tiers)
        ]

    def gauge(self, tier: int) -> Gauge:
        return self._lanes[tier].gauge

    def submit(self, restore: Restore, priority: str) -> None:
        with self._lock:
            if self._closed:
                restore.count = 0
            for lane in self._lanes:
                if lane.hung >= _MOST_HUNG:
                    restore.abandon(lane.number)
            self._queue.add(restore, priority)
            self._rouse_all()
        self._settle(restore)

    def cancel(self, restore: Restore) -> None:
        with self._lock:
            restore.count = 0
        self._settle(restore)

    def expire(self, deadline: float) -> None:
        """Gives up on every tier that has sat on a read for this long."""
        for lane in self._lanes:
            with self._lock:
                silent = [run for run in lane.runs if not run.answered]
                if all(time.monotonic() - run.began < deadline for run in silent):
                    continue
                lane.hung += len(silent)
                lane.tier.counters.add("timeouts", len(silent))
                for run in silent:
                    if run.in_place:  # What another tier put there could be overwritten.
                        run.restore.count = min(run.restore.count, run.blocks[0])
                affected = self._give_up(lane, silent)
            threads.report(lane.tier.name, threads.no_answer(lane.tier.name))
            self._settle(*affected)

    def close(self) -> None:
        """Restores that are under way end as misses."""
        with self._lock:
            self._closed, left = True, list(self._queue.restores)
            for lane in self._lanes:
                lane.scratch.clear()
                lane.work.notify_all()
        for restore in left:
            self.cancel(restore)

    def _rouse_all(self) -> None:
        for lane in self._lanes:
            self._rouse(lane)

    def _rouse(self, lane: _Lane) -> None:
        if not lane.roused and not self._closed and self._choose(lane):
            lane.roused = True
            if lane.idle:
                lane.work.notify()
            else:
                threads.start("read", self._serve, lane)

    def _choose(self, lane: _Lane) -> tuple[str, Restore, int] | None:
        if not (room := lane.gauge.room(time.monotonic())):
            return None
        most, ahead = max(1, room // self._stride), 0
        for priority, restore, block in self._queue.turns(lane.number):
            ahead += (waiting := restore.waiting) * self._stride
            # A slow tier leaves alone what a faster one would have finished first.
            ours = (lane.gauge.bytes + min(most, waiting) * self._stride) / lane.gauge.speed
            if isinstance(lane.tier, RamTier) or not any(
                other.gauge.speed > lane.gauge.speed
                and restore.places[other.number][block]
                and (other.gauge.bytes + ahead) / other.gauge.speed < ours
                for other in self._lanes
            ):
                return priority, restore, most
        return None

    def _serve(self, lane: _Lane) -> None:
        roused = True
        while run := self._next_run(lane, roused):
            self._perform(lane, run)
            roused = False
            del run  # It holds a caller's buffers.

    def _next_run(self, lane: _Lane, roused: bool) -> _Run | None:
        with self._lock:
            lane.roused &= not roused
            while not (choice := self._choose(lane)):
                if self._closed or lane.idle >= lane.tier.pace.readers:
                    return None
                lane.idle += 1
                lane.work.wait()
                lane.idle -= 1
                lane.roused = False
            priority, restore, most = choice
            blocks, own = restore.take(lane.number, most), restore.places[lane.number]
            places = cast("list[Place]", [own[n] for n in blocks])
            run = _Run(restore, blocks, [restore.digests[n] for n in blocks], places)
            run.answered = isinstance(lane.tier, RamTier)
            self._queue.charge(lane.number, priority, len(blocks))
            lane.gauge.begin(len(blocks) * self._stride, run.began)
            lane.runs.add(run)
            self._rouse_all()
            return run

    def _perform(self, lane: _Lane, run: _Run) -> None:
        sound: list[bool] | None = None
        try:
            if isinstance(lane.tier, RamTier):
                sound = self._copy_out(lane, run)
            else:
                sound = self._read_in_place(lane, run) if run.in_place else self._read(lane, run)
        except Exception as error:
            lane.tier.counters.add("read_errors")
            threads.report(lane.tier.name, error)
        affected = [run.restore]
        with self._lock:
            if run not in lane.runs:
                lane.hung -= 1
            elif sound is None:
                affected = self._give_up(lane, [run])
            else:
                lane.runs.remove(run)
                lane.gauge.end(len(sound) * self._stride, time.monotonic(), timed=all(sound))
                if all(sound):
                    run.restore.finish(run.blocks)
                else:
                    pairs = list(zip(run.blocks, sound, strict=True))
                    run.restore.fail(lane.number, [n for n, good in pairs if not good])
                    run.restore.finish([n for n, good in pairs if good])
                    self._queue.offer(run.restore)
                # Speeds have changed. This thread is about to run a caller's callbacks, too.
                if len(self._lanes) > 1 or run.restore.complete:
                    self._rouse_all()
        self._settle(*affected)

    def _copy_out(self, lane: _Lane, run: _Run) -> list[bool]:
        with run.restore.lease.held() as ours:
            if not ours or (buffers := run.restore.buffers) is None:
                return [False] * len(run.blocks)
            return lane.tier.read(run.digests, run.places, [buffers[n] for n in run.blocks])

    def _read_in_place(self, lane: _Lane, run: _Run) -> list[bool]:
        restore = run.restore
        assert restore.lent is not None
        assert restore.buffers is not None
        sound = lane.tier.read(
            run.digests, run.places, [restore.lent[run.blocks[0] * self._stride :]]
        )
        with self._lock:
            run.answered = run in lane.runs
        with restore.lease.held() as ours:
            if ours and run.blocks[0] < restore.hot:
                good = [n for n, holds in zip(run.blocks, sound, strict=True) if holds]
                self._warm(lane, restore, [(n, restore.buffers[n]) for n in good])
        return sound

    def _read(self, lane: _Lane, run: _Run) -> list[bool]:
        restore, size, stride = run.restore, self._block_size, self._stride
        try:
            scratch = lane.scratch.pop()
        except IndexError:
            scratch = directio.allocate(max(RUN_BYTES, stride))
        sound = lane.tier.read(run.digests, run.places, [scratch])
        with self._lock:
            run.answered = run in lane.runs  # If not, another tier is filling the same buffers.
        good = [
            (n, scratch[at * stride : at * stride + size])
            for at, n in enumerate(run.blocks)
            if sound[at] and run.answered
        ]
        with restore.lease.held() as ours:
            if ours and restore.buffers is not None:
                for n, data in good:
                    copy(data, restore.buffers[n])
        if ours:
            self._warm(lane, restore, good)
        lane.scratch.append(scratch)
        return sound

    def _warm(self, lane: _Lane, restore: Restore, read: list[tuple[int, memoryview]]) -> None:
        if hot := {n: Block(restore.digests[n], data) for n, data in read if n < restore.hot}:
            self._promote(restore, lane.number, list(hot), list(hot.values()))

    def _give_up(self, lane: _Lane, runs: list[_Run]) -> list[Restore]:
        for run in runs:
            lane.runs.remove(run)
            lane.gauge.end(len(run.blocks) * self._stride, time.monotonic(), timed=False)
            lane.tier.suspect(run.digests, run.places)
            run.restore.fail(lane.number, run.blocks)
        restores = list(self._queue.restores)
        for restore in restores:
            restore.abandon(lane.number)
            self._queue.offer(restore)
        self._rouse_all()
        return restores

    def _settle(self, *restores: Restore) -> None:
        for restore in restores:
            with self._lock:
                if not restore.complete or self._queue.restores.pop(restore, None) is None:
                    continue
                count = restore.count
            # A prefetch is no sign of use.
            hot = min(restore.hot, count) if restore.buffers is not None else 0
            for lane in self._lanes if count else ():
                lane.tier.touch(restore.digests[:count], hot)
            restore.lease.end(count)
