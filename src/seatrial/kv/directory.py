"""The directory tier: segment files, moved in coalesced runs by a pool of threads."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from seatrial import directio
from seatrial.kv import folder, segment
from seatrial.kv.segment import Segment, SegmentWriter
from seatrial.kv.tier import Block, Counters

_READERS, _WRITERS = 16, 4
_RUN_BYTES = 4 << 20  # One system call. Larger gains nothing, and leaves threads idle.
_SEGMENT_BYTES = 1 << 30
_SEGMENTS_AT_LEAST = 16  # Eviction takes whole segments, so each is a small part of the budget.


class _Place(NamedTuple):
    segment: Segment
    slot: int
    checksum: int


_Run = list[tuple[Block, _Place]]


class DirectoryTier:
    def __init__(self, path: Path, budget: int, block_size: int) -> None:
        self.name = str(path)
        self.counters = Counters()
        self._path, self._budget, self._block_size = path, budget, block_size
        self._stride = directio.aligned(block_size)
        self._run_blocks = max(1, _RUN_BYTES // self._stride)
        self._most_slots = max(1, min(_SEGMENT_BYTES, budget // _SEGMENTS_AT_LEAST) // self._stride)
        self._slots = 2
        self._places: dict[bytes, _Place] = {}
        self._segments: dict[Path, Segment] = {}
        self._writers: list[SegmentWriter] = []  # The last is being filled.
        self._lost: OSError | None = None
        # Reads never wait for the second lock, which is held across file operations.
        self._index_lock, self._writer_lock = Lock(), Lock()
        folder.claim(path)
        with folder.locked(path):
            for victim in folder.surplus(path, budget, spare=()) or []:
                victim.delete()
        self.load()
        self._read_pool = ThreadPoolExecutor(_READERS, "seatrial-read")
        self._write_pool = ThreadPoolExecutor(_WRITERS, "seatrial-write")

    def load(self) -> None:
        for found, _ in segment.scan(self._path):
            if found.block_size != self._block_size:
                continue
            found = self._segments.get(found.path, found)
            try:
                for slot, (digest, checksum) in enumerate(found.records()):
                    if digest not in self._places:
                        self._places[digest] = _Place(found, slot, checksum)
                        found.digests.append(digest)
            except OSError:
                self.counters.add("read_errors")
            self._segments[found.path] = found

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._places

    def read(self, blocks: Sequence[Block]) -> set[bytes]:
        runs = list(self._neighbours(blocks))
        if len(runs) == 1:
            return set(self._read_run(runs[0]))
        return set().union(*self._read_pool.map(self._read_run, runs))

    def _neighbours(self, blocks: Sequence[Block]) -> Iterator[_Run]:
        run: _Run = []
        for block in blocks:
            if (place := self._places.get(block.digest)) is None:
                continue
            if run:
                last = run[-1][1]
                follows = place.segment is last.segment and place.slot == last.slot + 1
                if not follows or len(run) == self._run_blocks:
                    yield run
                    run = []
            run.append((block, place))
        if run:
            yield run

    def _read_run(self, run: _Run) -> list[bytes]:
        first = run[0][1]
        failed = False
        try:
            with directio.DirectFile(first.segment.path) as file:
                filled = file.read([block.buffer for block, _ in run], first.slot * self._stride)
        except OSError:
            self.counters.add("read_errors")
            filled, failed = 0, True
        sound = []
        for position, (block, place) in enumerate(run):
            if position < filled and block.checksum() == place.checksum:
                sound.append(block.digest)
                continue
            if not failed:  # An error may pass, but a wrong checksum will not.
                place.segment.strike(place.slot)
            # Forgotten, or it would stay a hit and never be written again.
            with self._index_lock:
                if self._places.get(block.digest) is place:
                    del self._places[block.digest]
                    self.counters.add("bad_blocks")
        self.counters.add("read_bytes", filled * self._block_size)
        return sound

    def write(self, blocks: Sequence[Block], chain: Sequence[bytes]) -> None:
        spare = set(self._files(chain))
        for path in spare:
            if not path.exists():  # Another process has evicted it.
                self._forget(path)
        new = [block for block in blocks if block.digest not in self._places]
        started: list[Future[None]] = []
        start = 0
        try:
            while start < len(new) and (room := self._take_slots(len(new) - start, spare)):
                writer, slot, count = room
                run = new[start : start + count]
                started.append(self._write_pool.submit(self._write_run, writer, run, slot))
                spare.add(writer.segment.path)
                start += count
        except OSError as error:
            self._note_loss(error)
        self.counters.add("refused_blocks", len(new) - start)
        for future in started:
            future.result()

    def _take_slots(self, wanted: int, spare: set[Path]) -> tuple[SegmentWriter, int, int] | None:
        with self._writer_lock:
            writer = self._writers[-1] if self._writers else None
            if writer is None or writer.taken == writer.slots or not writer.segment.path.exists():
                writer = self._start_segment(wanted, spare)
                if writer is None:
                    return None
            slot, count = writer.taken, min(wanted, self._run_blocks, writer.slots - writer.taken)
            writer.taken += count
            writer.in_flight += 1
            return writer, slot, count

    def _start_segment(self, wanted: int, spare: set[Path]) -> SegmentWriter | None:
        for finished in [writer for writer in self._writers if not writer.in_flight]:
            self._writers.remove(finished)
            finished.close()
        # Segments grow, so that many processes that write little do not reserve the budget away.
        slots = self._slots = min(self._most_slots, max(wanted, 2 * self._slots))
        needed = segment.footprint(slots * self._stride, self._block_size)
        with folder.locked(self._path):
            victims = folder.surplus(self._path, self._budget - needed, spare)
            if victims is None:
                return None
            for victim in victims:
                self.counters.add("evicted_blocks", self._forget(victim.path))
                victim.delete()
            writer = SegmentWriter(self._path, self._block_size, slots)
        self._writers.append(writer)
        self._segments[writer.segment.path] = writer.segment
        return writer

    def _forget(self, path: Path) -> int:
        with self._index_lock:
            gone = self._segments.pop(path, None)
            for digest in gone.digests if gone else []:
                if (place := self._places.get(digest)) and place.segment is gone:
                    del self._places[digest]
        return len(gone.digests) if gone else 0

    def _write_run(self, writer: SegmentWriter, run: Sequence[Block], first_slot: int) -> None:
        try:
            checksums = writer.write(run, first_slot)
            with self._index_lock:
                for offset, block in enumerate(run):
                    place = _Place(writer.segment, first_slot + offset, checksums[offset])
                    self._places[block.digest] = place
                    writer.segment.digests.append(block.digest)
            self.counters.add("written_bytes", len(run) * self._block_size)
        except OSError as error:
            self._note_loss(error)
        finally:
            with self._writer_lock:
                writer.in_flight -= 1

    def _note_loss(self, error: OSError) -> None:
        self.counters.add("write_errors")
        self._lost = error

    def _files(self, chain: Sequence[bytes]) -> list[Path]:
        places = filter(None, map(self._places.get, chain))
        return [held.path for held in dict.fromkeys(place.segment for place in places)]

    def touch(self, chain: Sequence[bytes]) -> None:
        """Recency is a file's time, so it holds across restarts and between processes."""
        for path in reversed(self._files(chain)):
            now = time.time_ns()  # The kernel's own is too coarse to order these calls.
            with suppress(OSError):
                os.utime(path, ns=(now, now))

    def flush(self) -> None:
        with self._writer_lock:
            for writer in self._writers:
                writer.sync()
            lost, self._lost = self._lost, None
        folder.sync(self._path)
        if lost:
            raise lost

    def close(self) -> None:
        self._read_pool.shutdown()
        self._write_pool.shutdown()
        while self._writers:
            self._writers.pop().close()
