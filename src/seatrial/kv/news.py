"""A ring of a folder's latest changes, so that keeping up with other processes takes one read.

It is only a hint of which records to read again. Damage to it can cause no more than a miss.
"""

import errno
import fcntl
import os
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from seatrial.kv.segment import Change, Segment

NAME = "seatrial-kv.news"
ENTRY = struct.Struct("<QIIII")  # Segment id, block size, first slot, count, and who posted it.
_HEAD = struct.Struct("<QQ")  # Which ring this is, and how many entries it has ever been given.


def private(path: Path | str, flags: int) -> int:
    """Follows no link, so that no file outside the store is ever written."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def release(descriptor: int) -> None:
    """Closing alone would leave the lock with any child that was forked meanwhile."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextmanager
def locked(path: Path, flags: int, kind: int = fcntl.LOCK_EX) -> Iterator[int]:
    """On NFS, a lock is also what makes one host's writes visible to the next."""
    descriptor = private(path, flags)
    try:
        try:
            fcntl.flock(descriptor, kind)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK):
                advice = "The filesystem has no locks. Mount it with them: -o flock on Lustre"
                raise OSError(error.errno, advice, str(path.parent)) from None
            raise
        yield descriptor
    finally:
        release(descriptor)


class News:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._poster = secrets.randbits(32)
        self._seen: tuple[int, int] | None = None

    def create(self, entries: int) -> int:
        """Written out in full, so that posting works on a full disk. Returns its size."""
        with locked(self._path, os.O_RDWR | os.O_CREAT) as ring:
            if not entries // 2 <= _state(ring)[2] <= entries:
                os.ftruncate(ring, 0)
                os.pwrite(
                    ring, _HEAD.pack(secrets.randbits(64), 0) + bytes(entries * ENTRY.size), 0
                )
            return os.fstat(ring).st_size

    def is_there(self) -> bool:
        return self._path.exists() and self._path.stat().st_size >= _HEAD.size + ENTRY.size

    def post(self, change: Change) -> None:
        entry = ENTRY.pack(*change.segment, change.first, change.slots, self._poster)
        with suppress(FileNotFoundError), locked(self._path, os.O_RDWR) as ring:
            which, total, room = _state(ring)
            if room:
                os.pwrite(ring, entry, _HEAD.size + total % room * ENTRY.size)
                os.pwrite(ring, _HEAD.pack(which, (total + 1) % 2**64), 0)

    def read(self) -> list[Change] | None:
        """What others have posted since the last call, or None if some of it is lost."""
        seen, self._seen = self._seen, None
        with suppress(FileNotFoundError), locked(self._path, os.O_RDONLY, fcntl.LOCK_SH) as ring:
            which, total, room = _state(ring)
            if not room:
                return None
            if seen is None or seen[0] != which or not 0 <= total - seen[1] <= room:
                self._seen = which, total
                return None
            start, count, data = seen[1] % room, total - seen[1], b""
            for first, length in (start, min(count, room - start)), (0, start + count - room):
                if length > 0:
                    data += os.pread(ring, length * ENTRY.size, _HEAD.size + first * ENTRY.size)
            self._seen = which, total
            return [
                Change(Segment(id, block_size), first, slots)
                for id, block_size, first, slots, poster in ENTRY.iter_unpack(data)
                if poster != self._poster
            ]
        return None


def _state(ring: int) -> tuple[int, int, int]:
    """The head, and how many entries there is room for."""
    room = (os.fstat(ring).st_size - _HEAD.size) // ENTRY.size
    if room <= 0:
        return 0, 0, 0
    which, total = _HEAD.unpack(os.pread(ring, _HEAD.size, 0))
    return which, total, room
