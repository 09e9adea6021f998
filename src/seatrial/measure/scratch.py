"""A temporary file of unique, incompressible data, moved with parallel direct I/O."""

import itertools
import math
import os
import secrets
import shutil
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Self

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.plan.probes.storage import PERCENTILES
from seatrial.units import Unit, show

BLOCK = 1 << 20
THREADS = 16
_GOLDEN = 0.618  # A stride of this share of the file keeps successive reads far apart.
_STEP = 1.01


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


@dataclass(frozen=True)
class Pattern:
    block: int = BLOCK
    depth: int = THREADS
    random: bool = False


@dataclass(frozen=True)
class Speed:
    size: int
    seconds: float
    latency: dict[str, float]
    """By the names in `PERCENTILES`."""


class ScratchFile:
    def __init__(self, folder: Path, size: int) -> None:
        self._blocks = -(-size // BLOCK)
        self.size = self._blocks * BLOCK
        require_space(folder, self.size)
        path = folder / f"seatrial-scratch-{secrets.token_hex(8)}"
        self._file = directio.DirectFile(path, create=True)
        self._handle = os.open(path, os.O_PATH)
        path.unlink()  # It lasts as long as it is open, so even a kill leaves nothing behind.
        self.path = Path(f"/proc/{os.getpid()}/fd/{self._handle}")  # For another process to open.
        self.direct = self._file.direct
        self._noise = directio.Noise(BLOCK)

    def fill(self) -> None:
        def write(block: int, buffer: memoryview) -> None:
            self._noise.fill(buffer, secrets.randbits(64))
            self._file.write([buffer], block * BLOCK)

        self._file.reserve(self.size)
        _each(Pattern(), iter(range(self._blocks)), write, lambda: False)
        self._file.sync()

    def read(self, seconds: float, pattern: Pattern) -> Speed:
        """Reads it round and round. Even in random order, a round visits each block once."""
        blocks = self.size // pattern.block
        stride = round(blocks * _GOLDEN) if pattern.random else 1
        while math.gcd(stride, blocks) != 1:
            stride += 1
        turns = itertools.count(secrets.randbelow(blocks) if pattern.random else 0)

        def read(turn: int, buffer: memoryview) -> None:
            offset = turn * stride % blocks * pattern.block
            if not self.direct and not offset:
                self._file.drop_cache()
            self._file.read([buffer], offset)

        began = time.monotonic()
        waits = _each(pattern, turns, read, lambda: time.monotonic() > began + seconds)
        elapsed, steps = time.monotonic() - began, sorted(waits)
        below = list(itertools.accumulate(waits[step] for step in steps))
        latency = {
            name: _STEP ** steps[bisect_left(below, percent / 100 * below[-1])]
            for name, percent in PERCENTILES.items()
        }
        return Speed(below[-1] * pattern.block, elapsed, latency)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._handle)
        self._file.close()


def _each(
    pattern: Pattern,
    turns: Iterator[int],
    move: Callable[[int, memoryview], None],
    done: Callable[[], bool],
) -> Counter[int]:
    """Returns how many moves took each power of `_STEP` seconds."""
    abandoned = Event()

    def work(buffer: memoryview) -> Counter[int]:
        waits: Counter[int] = Counter()
        while not abandoned.is_set() and (turn := next(turns, None)) is not None:
            began = time.perf_counter()
            move(turn, buffer)
            waits[math.ceil(math.log(time.perf_counter() - began + 1e-9, _STEP))] += 1
            if done():
                break
        return waits

    with ThreadPoolExecutor(pattern.depth) as pool:
        try:
            return sum(pool.map(work, directio.blocks(pattern.depth, pattern.block)), Counter())
        finally:
            abandoned.set()
