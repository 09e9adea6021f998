"""The on-disk format: a data file of equal slots, and an index file that says what each holds.

One process writes a segment, once. An index record follows its data, and holds a checksum of
key and data together, so no crash or damage to either file can do worse than cause a miss.
"""

import errno
import fcntl
import os
import re
import secrets
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from seatrial import directio
from seatrial.kv.tier import Block

RECORD = struct.Struct("<16sQ")  # Key digest and checksum. Record n describes slot n.
_NAME = re.compile(r"[0-9a-f]{16}-([0-9]+)\.seg")


class Segment:
    def __init__(self, path: Path, block_size: int) -> None:
        self.path = path
        self.block_size = block_size
        self.stride = directio.aligned(block_size)
        self.digests: list[bytes] = []

    @property
    def index_path(self) -> Path:
        return self.path.with_suffix(".idx")

    def records(self) -> Iterator[tuple[bytes, int]]:
        data = self.index_path.read_bytes()
        return RECORD.iter_unpack(data[: len(data) - len(data) % RECORD.size])

    def strike(self, slot: int) -> None:
        """Blanks a bad block's record, so that after a restart it cannot hide a sound copy."""
        with suppress(OSError), self.index_path.open("r+b") as index:
            index.seek(slot * RECORD.size)
            index.write(bytes(RECORD.size))

    def is_open(self) -> bool:
        """Whether a writer, in any process, still holds it."""
        try:
            with self.index_path.open("rb") as index:
                fcntl.flock(index, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def delete(self) -> None:
        self.index_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


def footprint(size: int, block_size: int) -> int:
    """What a data file of this size and its full index take of a tier's budget."""
    return size + size // directio.aligned(block_size) * RECORD.size


def scan(folder: Path) -> list[tuple[Segment, int]]:
    """Every segment in a folder with its footprint, least recently used first."""
    found = []
    for entry in os.scandir(folder):
        if (match := _NAME.fullmatch(entry.name)) and (block_size := int(match[1])):
            with suppress(FileNotFoundError):  # Another process has just evicted it.
                found.append((entry.stat(), Segment(Path(entry.path), block_size)))
    found.sort(key=lambda pair: pair[0].st_mtime_ns)
    return [(segment, footprint(stat.st_size, segment.block_size)) for stat, segment in found]


class SegmentWriter:
    """A new segment, held open until every slot handed out has been written and synced."""

    def __init__(self, folder: Path, block_size: int, slots: int) -> None:
        self.segment = Segment(folder / f"{secrets.token_hex(8)}-{block_size}.seg", block_size)
        self.slots = slots
        self.taken = 0
        self.in_flight = 0
        self._data = directio.DirectFile(self.segment.path, create=True)
        try:
            self._data.reserve(slots * self.segment.stride)
            self._index = os.open(self.segment.index_path, os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._index, fcntl.LOCK_EX)
        except OSError:
            self._data.close()
            self.segment.delete()
            raise

    def write(self, blocks: Sequence[Block], first_slot: int) -> list[int]:
        """Fills neighbouring slots, and returns the blocks' checksums."""
        checksums = [block.checksum() for block in blocks]
        self._data.write([block.buffer for block in blocks], first_slot * self.segment.stride)
        records = b"".join(map(RECORD.pack, (block.digest for block in blocks), checksums))
        if os.pwrite(self._index, records, first_slot * RECORD.size) < len(records):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.segment.index_path))
        return checksums

    def sync(self) -> None:
        self._data.sync()
        os.fsync(self._index)

    def close(self) -> None:
        """Gives back the slots that were never used."""
        try:
            self._data.resize(self.taken * self.segment.stride)
            self.sync()
        finally:
            self._data.close()
            os.close(self._index)
