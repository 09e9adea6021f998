"""A tier of segments on a medium that outlives the process, and that may fail at any time."""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from threading import Event, Lock

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.kv import segment as segments
from seatrial.kv import threads
from seatrial.kv.catalog import Catalog
from seatrial.kv.segment import Medium
from seatrial.kv.space import Draft, Space
from seatrial.kv.spec import Spec
from seatrial.kv.tier import Block, Counters, Mask, Place, Put, checksum
from seatrial.kv.watch import Watch

_Run = tuple[Sequence[bytes], Sequence[Place]]
_TOUCH_SECONDS, _REMOTE_TOUCH_SECONDS = 1, 30


class PersistentTier:
    def __init__(self, spec: Spec, medium: Medium, block_size: int, deadline: float) -> None:
        self.name, self.pace, self.budget = medium.name, medium.pace, spec.budget
        self.counters = Counters()
        self._medium, self._block_size, self._deadline = medium, block_size, deadline
        self._stride = directio.aligned(block_size)
        self._catalog = Catalog(medium, block_size, self.counters)
        self._index = self._catalog.index
        self._space = Space(spec, medium, block_size, self._catalog, self.counters)
        self._claimed, self._tried = False, Event()
        self._fault: Exception | None = threads.no_answer(self.name)
        self._suspects: list[_Run] = []
        self._suspects_lock = Lock()
        self._touches_due = 0.0
        self._watch = Watch(self._look_after, 2 if self.pace.remote else 0.5)
        self._watch.ask()

    def await_open(self) -> None:
        """A mistake is raised. A tier that is only full or away starts as down, and joins later."""
        while not self._tried.wait(0.05) and self._catalog.pulse.silence() < self._deadline:
            pass
        if (fault := self._fault) is None:
            return
        passing = errno.ETIMEDOUT, errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE
        if not isinstance(fault, OSError) or fault.errno not in passing:
            raise fault
        self.counters.add("read_errors")
        threads.report(self.name, fault)

    @property
    def up(self) -> bool:
        silent = self._catalog.pulse.silence() > self._deadline
        return not (self._fault or self._suspects or silent)

    def _look_after(self) -> None:
        try:
            if not self._claimed:
                self._space.claim()
                self._claimed = True
            self._catalog.refresh()
            self._retry_suspects()
            self._fault = None
            if time.monotonic() > self._touches_due:
                self._catalog.save_touches()
                pause = _REMOTE_TOUCH_SECONDS if self.pace.remote else _TOUCH_SECONDS
                self._touches_due = time.monotonic() + pause
        except Exception as error:
            if not self._fault and not isinstance(error, BadInput):
                self.counters.add("read_errors")
                threads.report(self.name, error)
            self._fault = error
        self._tried.set()

    def catch_up(self, *, needed: bool) -> None:
        if self.up and (needed or not self.pace.remote):
            self._watch.wait(needed=needed)

    def holds(self, digests: Sequence[bytes]) -> Mask:
        return self._index.holds(digests) & self.up

    def locate(self, digests: Sequence[bytes]) -> list[Place | None]:
        return self._index.locate(digests) if self.up else [None] * len(digests)

    def held_blocks(self) -> int:
        return self._index.held_blocks()

    def read(
        self, digests: Sequence[bytes], places: Sequence[Place], into: Sequence[memoryview]
    ) -> list[bool]:
        """`into` is one aligned buffer, with a slot's room for each block."""
        sound = self._read(digests, places, into[0])
        if not all(sound):  # There may be another copy, which another process has just written.
            self._catalog.refresh()
            for n, place in enumerate(self._index.locate(digests)):
                if place and not sound[n]:
                    [sound[n]] = self._read([digests[n]], [place], into[0][n * self._stride :])
        self.counters.add("read_bytes", sum(sound) * self._block_size)
        return sound

    def _read(
        self, digests: Sequence[bytes], places: Sequence[Place], into: memoryview
    ) -> list[bool]:
        sound: list[bool] = []
        size, stride = self._block_size, self._stride
        for start, end in _neighbours(places):
            span, (number, slot, _) = into[start * stride : end * stride], places[start]
            filled = self._read_span(number, slot, span)
            sound += [
                at + size <= filled and checksum(digest, span[at : at + size]) == place[2]
                for at, digest, place in zip(
                    range(0, len(span), stride), digests[start:end], places[start:end], strict=True
                )
            ]
            if bad := [n for n in range(start, end) if not sound[n]]:
                self._strike([digests[n] for n in bad], [places[n] for n in bad])
        return sound

    def _read_span(self, number: int, slot: int, span: memoryview) -> int:
        if (segment := self._index.segments.get(number)) is None:
            return 0
        try:
            return self._medium.read(segment, slot, span)
        except FileNotFoundError:
            self._catalog.refresh()  # If another process evicted it, that is no damage.
            if number in self._index.segments:
                self.counters.add("bad_blocks", len(span) // self._stride)
                self._index.drop(segment)
                self._medium.delete(segment)
            return 0

    def _strike(self, digests: Sequence[bytes], places: Sequence[Place]) -> None:
        """Or these neighbours would stay hits, and never be written again."""
        if segment := self._index.segments.get(number := places[0][0]):
            self.counters.add("bad_blocks", len(digests))
            self._index.strike(digests, number)
            with suppress(OSError):
                self._medium.strike(segment, [slot for _, slot, _ in places])

    def suspect(self, digests: Sequence[bytes], places: Sequence[Place]) -> None:
        with self._suspects_lock:
            self._suspects += [(digests[a:b], places[a:b]) for a, b in _neighbours(places)]
        self._watch.ask()

    def _retry_suspects(self) -> None:
        """The medium answers, so blocks that fail once more are given up."""
        if not (runs := self._suspects[: self.pace.readers]):
            return
        with closing(threads.Pool("retry", len(runs))) as pool:
            tries: list[Future[list[bool]]] = []
            for digests, places in runs:
                room = directio.allocate(len(digests) * self._stride)
                tries.append(pool.submit(partial(self.read, digests, places, [room])))
            done = wait(tries, self._deadline).done
        self._catalog.refresh()  # Raises, if it went away again meanwhile.
        for run, attempt in zip(runs, tries, strict=True):
            if attempt not in done:  # This host's link may only be slow: others keep the blocks.
                self._index.strike(run[0], run[1][0][0])
            elif attempt.exception():
                with self._catalog.pulse:
                    self._strike(*run)
        with self._suspects_lock:
            del self._suspects[: len(runs)]
        self._watch.ask()

    def writes(self, put: Put, run_blocks: Callable[[], int]) -> Iterator[Callable[[], None]]:
        self._require_answer()
        if not self.pace.remote:
            self._catalog.refresh()
        digests = [block.digest for block in put.blocks]
        for segment in self._catalog.segments(digests):
            if not self._medium.exists(segment):
                self._index.drop(segment)
        held = self._index.holds(digests).tolist()
        new = [block for block, there in zip(put.blocks, held, strict=True) if not there]
        spare, start = set(self._catalog.segments(put.chain)), 0
        if any(held):
            self._space.rely_on(self._catalog.segments(digests))
        if new:
            self._space.check_draft()
        while start < len(new) and (
            room := self._space.take(min(run_blocks(), len(new) - start), len(new) - start, spare)
        ):
            draft, slot, count = room
            yield partial(self._write, put, new[start : start + count], draft, slot)
            start += count

    def _write(self, put: Put, blocks: Sequence[Block], draft: Draft, slot: int) -> None:
        try:
            with put.lease.held() as ours:
                if not ours:
                    return
                checksums = [checksum(*block) for block in blocks]
            self.counters.add(
                "device_bytes", draft.writer.write(slot, [it.buffer for it in blocks])
            )
            if put.lease.ended:  # Given up on, so the caller may have changed what was written.
                return
            records = segments.pack([block.digest for block in blocks], checksums)
            self.counters.add("device_bytes", draft.writer.publish(slot, records))
            found = draft.segment, slot, segments.parse(records)
            self._index.learn([found], new=not self.pace.remote)
            kind = "promoted_bytes" if put.promotion else "written_bytes"
            self.counters.add(kind, len(blocks) * self._block_size)
        finally:
            self._space.release(draft)

    def _require_answer(self) -> None:
        if self._fault or self._catalog.pulse.silence() > self._deadline:
            raise OSError(errno.EIO, "The tier is down", self.name)

    def touch(self, chain: Sequence[bytes], hot: int = 0) -> None:
        self._catalog.touch(chain, hot)

    def flush(self) -> None:
        self._space.sync()

    def close(self) -> None:
        self._watch.close()
        self._space.close()
        if self.up:
            self._catalog.save_touches()


def _neighbours(places: Sequence[Place]) -> Iterator[tuple[int, int]]:
    """The start and end of each stretch that lies in a row in one segment."""
    start = 0
    for n in range(1, len(places) + 1):
        last = places[n - 1]
        if n == len(places) or places[n][0] != last[0] or places[n][1] != last[1] + 1:
            yield start, n
            start = n
