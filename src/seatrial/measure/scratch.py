"""A temporary file of unique, incompressible data, moved with parallel direct I/O."""

import itertools
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Self

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.units import Unit, show

BLOCK = 1 << 20
THREADS = 16


def require_space(folder: Path, size: int) -> None:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Create or mount it.")
    if not os.access(folder, os.W_OK):
        raise BadInput(f"{folder} cannot be written to. Change its permissions, or use another.")
    if (free := shutil.disk_usage(folder).free) < size:
        raise BadInput(
            f"{folder} has {show(free, Unit.BYTES)} free, and {show(size, Unit.BYTES)} is needed. "
            "Free some space, or use another folder."
        )


def room(folder: Path) -> int:
    """Free space, and what a cache in the folder could free by evicting."""
    used = 0
    for path in folder.rglob("*"):
        with suppress(OSError):
            used += path.lstat().st_blocks * 512
    return used + shutil.disk_usage(folder if folder.exists() else folder.parent).free


class ScratchFile:
    def __init__(self, folder: Path, size: int) -> None:
        self._blocks = -(-size // BLOCK)
        self.size = self._blocks * BLOCK
        require_space(folder, self.size)
        path = folder / f"seatrial-scratch-{secrets.token_hex(8)}"
        self._file = directio.DirectFile(path, create=True)
        path.unlink()  # It lasts as long as it is open, so even a kill leaves nothing behind.
        self.direct = self._file.direct
        self._buffers = directio.blocks(THREADS, BLOCK)
        self._noise = directio.Noise(BLOCK)

    def fill(self) -> None:
        def write(block: int, buffer: memoryview) -> None:
            self._noise.fill(buffer, secrets.randbits(64))
            self._file.write([buffer], block * BLOCK)

        self._file.reserve(self.size)
        self._each(iter(range(self._blocks)), write, lambda: False)
        self._file.sync()

    def read(self, seconds: float) -> int:
        """Reads it round and round, and returns the bytes read."""

        def read(turn: int, buffer: memoryview) -> None:
            offset = turn % self._blocks * BLOCK
            if not self.direct and not offset:
                self._file.drop_cache()
            self._file.read([buffer], offset)

        deadline = time.monotonic() + seconds
        return BLOCK * self._each(itertools.count(), read, lambda: time.monotonic() > deadline)

    def _each(
        self,
        turns: Iterator[int],
        move: Callable[[int, memoryview], None],
        done: Callable[[], bool],
    ) -> int:
        abandoned = Event()

        def work(buffer: memoryview) -> int:
            count = 0
            while not (done() or abandoned.is_set()) and (turn := next(turns, None)) is not None:
                move(turn, buffer)
                count += 1
            return count

        with ThreadPoolExecutor(THREADS) as pool:
            try:
                return sum(pool.map(work, self._buffers))
            finally:
                abandoned.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
