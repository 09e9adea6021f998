"""Segments as files in a folder, which many processes and hosts may share."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from seatrial import directio, durable
from seatrial.errors import BadInput
from seatrial.kv import news, segment
from seatrial.kv.segment import MARKER, MOST_SLOTS, RECORD, Change, File, Segment
from seatrial.kv.tier import Pace


class Folder:
    pace = Pace(readers=16, writers=8, speed=400e6)

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._news = news.News(path)
        self._budget = self._device = self._skew = 0

    def claim(self, budget: int) -> int:
        """Makes the last level only: a missing parent is usually a disk that isn't mounted."""
        if not self._path.parent.is_dir():
            raise BadInput(
                f"KV tier {self._path}: {self._path.parent} does not exist. Mount or create it."
            )
        self._path.mkdir(mode=0o700, exist_ok=True)
        self._budget, self._device = budget, self._path.stat().st_dev
        with news.locked(self._path / MARKER, os.O_RDWR | os.O_CREAT) as marker:
            if text := os.read(marker, 4096):
                segment.check_marker(self.name, text)
            else:
                os.write(marker, text := segment.marker())
                os.fsync(marker)
            self._compare_clocks(marker)
        return len(text) + self._news.create(min(1 << 16, max(16, budget >> 16)))

    def load(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def save(self, name: str, data: bytes) -> None:
        with news.locked(self._path / name, os.O_WRONLY | os.O_CREAT) as file:
            os.write(file, data)

    @contextmanager
    def locked(self) -> Iterator[bool]:
        with news.locked(self._path / MARKER, os.O_RDWR | os.O_CREAT) as marker:
            self._compare_clocks(marker)
            yield True

    def _compare_clocks(self, marker: int) -> None:
        """Hosts rank each other's segments by time, so all go by the file server's."""
        before = time.time_ns()
        os.utime(marker)
        theirs = os.fstat(marker).st_mtime_ns
        skew = theirs - min(max(theirs, before), time.time_ns())
        self._skew = int(skew / 1e9) * 10**9  # Less is only a coarse clock.

    def files(self) -> Iterator[File]:
        with os.scandir(self._path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # Another process has just evicted it.
                    found = entry.stat(follow_symlinks=False)
                    yield File(entry.name, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    def changes(self) -> list[Change] | None:
        if (changes := self._news.read()) is None and not self._news.is_there():
            # Emptied with rm, or unmounted. Going on after the second would fill the root disk.
            nearest = self._path if self._path.exists() else self._path.parent
            if nearest.stat().st_dev != self._device:
                raise OSError(errno.EIO, "Its filesystem is no longer mounted", self.name)
            self.claim(self._budget)
        return changes

    def records(self, segment: Segment, first: int = 0, count: int | None = None) -> bytes:
        with self._file(segment, "idx").open("rb") as index:
            index.seek(first * RECORD.itemsize)
            size = min(os.fstat(index.fileno()).st_size, MOST_SLOTS * RECORD.itemsize)
            return index.read(size if count is None else min(size, count * RECORD.itemsize))

    def read(self, segment: Segment, slot: int, into: memoryview) -> int:
        try:
            with directio.DirectFile(self._file(segment, "seg")) as file:
                return file.read_span(into, slot * segment.stride)
        except OSError as error:
            if error.errno == errno.ESTALE:  # How NFS says that another host has just evicted it.
                self._file(segment, "seg").open("rb").close()
            raise

    def create(self, segment: Segment, slots: int) -> "_Writer":
        with ExitStack() as undo:
            data = undo.enter_context(directio.DirectFile(self._file(segment, "seg"), create=True))
            undo.callback(self.delete, segment)
            data.reserve(slots * segment.stride)
            index = news.private(self._file(segment, "idx"), os.O_WRONLY | os.O_CREAT)
            undo.callback(os.close, index)
            fcntl.flock(index, fcntl.LOCK_EX)
            undo.pop_all()
        return _Writer(segment, data, index, self._news)

    def exists(self, segment: Segment) -> bool:
        return all(self._file(segment, suffix).exists() for suffix in ("seg", "idx"))

    def is_open(self, segment: Segment) -> bool:
        try:
            with news.locked(
                self._file(segment, "idx"), os.O_RDONLY, fcntl.LOCK_SH | fcntl.LOCK_NB
            ):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def touch(self, segment: Segment, when: int, hot: bool) -> None:
        """Recency is a file's time, so it holds across restarts and between processes."""
        when += self._skew
        os.utime(self._file(segment, "idx"), ns=(when, when), follow_symlinks=False)
        if hot and not (mark := self._file(segment, "hot")).exists():
            os.close(news.private(mark, os.O_WRONLY | os.O_CREAT))
            os.utime(mark, ns=(when, when))

    def strike(self, segment: Segment, slots: Sequence[int]) -> None:
        with open(self._file(segment, "idx"), "r+b", buffering=0, opener=news.private) as index:
            for slot in slots:
                os.pwrite(index.fileno(), bytes(8), (slot + 1) * RECORD.itemsize - 8)
        self._news.post(Change(segment, min(slots), max(slots) - min(slots) + 1))

    def delete(self, segment: Segment) -> None:
        self._news.post(Change(segment))
        for suffix in "idx", "hot", "used", "seg":
            self._file(segment, suffix).unlink(missing_ok=True)

    def sync(self, found: Iterable[Segment]) -> None:
        for path in (self._file(it, suffix) for it in found for suffix in ("seg", "idx")):
            with suppress(FileNotFoundError):
                durable.sync(path)
        durable.sync(self._path)

    def _file(self, segment: Segment, suffix: str) -> Path:
        return self._path / segment.file(suffix)


class _Writer:
    def __init__(
        self, segment: Segment, data: directio.DirectFile, index: int, ring: news.News
    ) -> None:
        self._segment, self._data, self._index, self._news = segment, data, index, ring

    def write(self, slot: int, buffers: Sequence[memoryview]) -> int:
        self._data.write(buffers, slot * self._segment.stride)
        return len(buffers) * self._segment.stride

    def publish(self, slot: int, records: bytes) -> int:
        if os.pwrite(self._index, records, slot * RECORD.itemsize) < len(records):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._data.path))
        # NFS sends a file's writes to the server whenever a descriptor of it is closed.
        os.close(os.dup(self._index))
        self._news.post(Change(self._segment, slot, len(records) // RECORD.itemsize))
        return len(records) + news.ENTRY.size

    def sync(self) -> None:
        self._data.sync()
        os.fsync(self._index)

    def close(self, used: int) -> None:
        try:
            self._data.resize(used * self._segment.stride)
            self.sync()
        finally:
            self._data.close()
            news.release(self._index)
