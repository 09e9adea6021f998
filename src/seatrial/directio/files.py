"""A file of equal blocks, each at an aligned offset, moved many to a system call."""

import ctypes
import errno
import fcntl
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from seatrial.directio.buffers import ALIGNMENT, aligned, blocks

_Transfer = Callable[[int, Sequence[memoryview], int], int]
_libc = ctypes.CDLL(None, use_errno=True)


class DirectFile:
    """Safe to share between threads. Where direct I/O is refused, the page cache is used."""

    def __init__(
        self,
        path: Path,
        *,
        create: bool = False,
        writable: bool = False,
        direct: bool = True,
        mode: int = 0o600,
    ) -> None:
        self.path = path
        access = os.O_RDWR if create or writable else os.O_RDONLY
        self._fd = os.open(path, access | os.O_CREAT | os.O_EXCL if create else access, mode)
        self.direct = direct and self._bypass_cache()

    def _bypass_cache(self) -> bool:
        try:
            fcntl.fcntl(self._fd, fcntl.F_SETFL, os.O_DIRECT)
        except OSError:
            return False
        return True

    def reserve(self, size: int) -> None:
        """Sets the size first, since writes that extend a file run one at a time."""
        # Not posix_fallocate: where the filesystem has no support, it writes every block.
        if _libc.fallocate(self._fd, 0, ctypes.c_int64(0), ctypes.c_int64(size)):
            if (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(code, os.strerror(code), str(self.path))
            self.resize(size)

    def resize(self, size: int) -> None:
        os.ftruncate(self._fd, size)

    def read(self, buffers: Sequence[memoryview], offset: int) -> int:
        """Returns how many buffers were filled before the file ended."""
        if (done := self._in_place(os.preadv, buffers, offset)) is not None:
            return done
        size = len(buffers[0])
        staged = blocks(len(buffers), aligned(size))
        done = self._move(os.preadv, staged, offset)
        for buffer, block in zip(buffers[:done], staged, strict=False):
            buffer[:] = block[:size]
        return done

    def read_span(self, buffer: memoryview, offset: int) -> int:
        """Fills one aligned buffer, or as much as the file has. Returns the bytes read."""
        done = 0
        try:
            while done < len(buffer):
                moved = os.preadv(self._fd, [buffer[done:]], offset + done)
                done += moved
                if not moved or (done % ALIGNMENT and offset + done >= self.stat().st_size):
                    break
        except OSError as error:
            if error.errno != errno.EINVAL:
                error.filename = str(self.path)
                raise
            # Some filesystems take the flag, then want a coarser alignment than ours.
            with DirectFile(self.path, direct=False) as buffered:
                return done + os.preadv(buffered._fd, [buffer[done:]], offset + done)
        return done

    def write(self, buffers: Sequence[memoryview], offset: int) -> None:
        done = self._in_place(os.pwritev, buffers, offset)
        if done is None:
            size = len(buffers[0])
            staged = blocks(len(buffers), aligned(size))
            for buffer, block in zip(buffers, staged, strict=True):
                block[:size] = buffer
            done = self._in_place(os.pwritev, staged, offset)
            if done is None:  # As in read_span.
                with DirectFile(self.path, writable=True, direct=False) as buffered:
                    done = buffered._move(os.pwritev, staged, offset)
        if done < len(buffers):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))

    def _in_place(self, call: _Transfer, buffers: Sequence[memoryview], offset: int) -> int | None:
        """Moves the caller's own memory, or returns None if it is not aligned."""
        if len(buffers[0]) != aligned(len(buffers[0])):
            return None
        try:
            return self._move(call, buffers, offset)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return None

    def _move(self, call: _Transfer, buffers: Sequence[memoryview], offset: int) -> int:
        size, done = len(buffers[0]), 0
        try:
            while done < len(buffers):
                moved = call(self._fd, buffers[done:], offset + done * size) // size
                if not moved:
                    break
                done += moved
        except OSError as error:
            error.filename = str(self.path)
            raise
        return done

    def stat(self) -> os.stat_result:
        return os.fstat(self._fd)

    def drop_cache(self) -> None:
        os.posix_fadvise(self._fd, 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        os.fsync(self._fd)

    def close(self) -> None:
        os.close(self._fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
