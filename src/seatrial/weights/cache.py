"""Local copies of model files, filled as they are first read and checked whenever they are used.

Nothing here is flushed: a block counts only if it matches a checksum that is bound to its source
and its place, so a crash can do no worse than cause a second fetch.
"""

import fcntl
import itertools
import logging
import os
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from seatrial import directio, units
from seatrial.errors import BadInput
from seatrial.units import Unit
from seatrial.weights import manifest
from seatrial.weights.lanes import Lanes
from seatrial.weights.manifest import BLOCK, DIGEST
from seatrial.weights.shards import Location, Shard

CACHE_VARIABLE = "SEATRIAL_WEIGHTS_CACHE"
Fetch = Callable[[memoryview, int], None]

_FOLDER = "seatrial-weights-1"
_ABSENT = bytes(DIGEST)
_log = logging.getLogger(__name__)


class Cache:
    """One load's use of a cache folder. Opening it makes room for the shards that fit."""

    def __init__(self, spec: Location, shards: Sequence[Shard]) -> None:
        self._folder, budget = _parse(spec)
        self._paths = {shard: self._folder / _key(shard) for shard in shards}
        self._warned = False
        self._lanes: Lanes | None = None
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with (self._folder / "lock").open("a") as lock, _locked(lock.fileno(), 0, 0):
                self._make_room(budget)
            # While any copy is still filling, the source's bandwidth belongs to that.
            if all(_worth_sharing(shard, path) for shard, path in self._paths.items()):
                self._lanes = Lanes()
        except OSError as error:
            self._warn(error)

    def _make_room(self, budget: int | None) -> None:
        held = {path: path.stat() for path in self._folder.glob("*.copy")}
        used = sum(stat.st_size for stat in held.values())
        if budget is None:
            budget = (used + shutil.disk_usage(self._folder).free) // 2
        # This model's own copies are spared, or one larger than the budget would never hit.
        others = held.keys() - self._paths.values()
        victims = sorted(others, key=lambda path: held[path].st_mtime_ns, reverse=True)
        own = used - sum(held[path].st_size for path in victims)
        for path, shard in {path: shard for shard, path in self._paths.items()}.items():
            size = 0 if path in held else directio.aligned(shard.stat.st_size)
            if size and own + size > budget:
                self._warn(f"its budget of {units.show(budget, Unit.BYTES)} is too small")
                continue
            own, used = own + size, used + size
            while victims and used > budget:
                used -= held[victims[-1]].st_size
                _remove(victims.pop())
            _sums(path).touch(0o600)
            if size:
                _create(path, size)
            os.utime(path)

    @contextmanager
    def through(self, shard: Shard, fetch: Fetch, direct: bool) -> Iterator[Fetch]:
        """Gives what to call in place of `fetch`, for whole blocks."""
        path = self._paths[shard]
        with ExitStack() as opened:
            with suppress(OSError):  # It did not fit, or another load has evicted it.
                data = opened.enter_context(directio.DirectFile(path, writable=True, direct=direct))
                sums = opened.enter_context(_sums(path).open("r+b", buffering=0))
                fetch = _Copy(shard, data, sums.fileno(), fetch, self._lanes, self._warn).read
            yield fetch

    def _warn(self, cause: object) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("%s cannot hold all of this model: %s", self._folder.parent, cause)


@dataclass
class _Copy:
    shard: Shard
    data: directio.DirectFile
    sums: int
    fetch: Fetch
    lanes: Lanes | None
    warn: Callable[[object], None]

    def read(self, buffer: memoryview, offset: int) -> None:
        with self.lanes.take(len(buffer)) if self.lanes else nullcontext(False) as to_source:
            if to_source:
                return self.fetch(buffer, offset)
            if all(self._read_held(buffer, offset)):
                return None
        return self._fill(buffer, offset)

    def _fill(self, buffer: memoryview, offset: int) -> None:
        # Of the ranks that want these blocks, one fetches them, and the rest then find them here.
        with _locked(self.sums, offset, len(buffer)):
            start = 0
            for held, run in itertools.groupby(self._read_held(buffer, offset)):
                end = start + BLOCK * len(list(run))
                if not held:
                    self.fetch(buffer[start:end], offset + start)
                    self._keep(buffer[start:end], offset + start)
                start = end

    def _read_held(self, buffer: memoryview, offset: int) -> list[bool]:
        """For each block, whether the buffer now has it, sound."""
        count = -(-len(buffer) // BLOCK)
        with suppress(OSError):
            known = os.pread(self.sums, count * DIGEST, offset // BLOCK * DIGEST)
            if any(known):
                self.data.read_span(buffer, offset)
                found = self._digests(buffer, offset)
                return [it == known[n * DIGEST : (n + 1) * DIGEST] for n, it in enumerate(found)]
        return [False] * count

    def _keep(self, buffer: memoryview, offset: int) -> None:
        try:
            self.data.write([buffer], offset)
            os.pwrite(self.sums, b"".join(self._digests(buffer, offset)), offset // BLOCK * DIGEST)
        except OSError as error:
            self.warn(error)

    def _digests(self, buffer: memoryview, offset: int) -> list[bytes]:
        data, seed = buffer[: self.shard.stat.st_size - offset], int(self.data.path.stem[:15], 16)
        return [
            manifest.digest(data[at : at + BLOCK], seed + offset + at)
            for at in range(0, len(data), BLOCK)
        ]


def _parse(spec: Location) -> tuple[Path, int | None]:
    """FOLDER, or as text FOLDER=SIZE."""
    name, budget = os.fspath(spec), None
    if isinstance(spec, str) and "=" in Path(spec).name:
        name, _, size = spec.rpartition("=")
        budget = int(units.parse(size, Unit.BYTES))
    folder = Path(name).expanduser()
    if not folder.parent.is_dir():
        raise BadInput(f"{folder.parent} is not a folder. Create or mount it.")
    return folder / _FOLDER, budget


def _key(shard: Shard) -> str:
    """The change time moves with every write, even one that puts the modification time back."""
    stat = shard.stat
    facts = (shard.path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, shard.record)
    return f"{xxhash.xxh3_128_hexdigest(ascii(facts).encode())}.copy"


def _sums(path: Path) -> Path:
    return path.with_suffix(".sums")


def _create(path: Path, size: int) -> None:
    try:
        with directio.DirectFile(path, create=True) as file:
            file.reserve(size)
    except OSError:
        _remove(path)
        raise


def _remove(path: Path) -> None:
    _sums(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _worth_sharing(shard: Shard, path: Path) -> bool:
    """Whether the copy is whole, and on another device than its source."""
    if not path.exists() or path.stat().st_dev == shard.stat.st_dev:
        return False
    known = _sums(path).read_bytes()
    return len(known) * BLOCK >= shard.stat.st_size * DIGEST and _ABSENT not in known


@contextmanager
def _locked(fd: int, start: int, length: int) -> Iterator[None]:
    """A range lock that belongs to the open file, so it also holds between threads."""

    def request(kind: int) -> None:
        with suppress(OSError):  # Without locks, a block may be fetched twice, and no worse.
            fcntl.fcntl(fd, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, 0, start, length, 0))

    request(fcntl.F_WRLCK)
    try:
        yield
    finally:
        request(fcntl.F_UNLCK)
