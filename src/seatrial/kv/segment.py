"""The stored format: segments of equal slots, each with an index that says what its slots hold.

One process writes a segment, once. A record follows its data, and holds a checksum of key and
data together, so no crash or damage to either can do worse than cause a miss.
"""

import json
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.kv.tier import Pace

FORMAT = 1
MAX_BLOCK_SIZE, MOST_SLOTS = 1 << 30, 1 << 16
MARKER, WEAR = "seatrial-kv.json", "seatrial-kv.wear"
# Record n describes slot n. A checksum of zero means that the slot is empty, or was found bad.
RECORD = np.dtype([("high", "<u8"), ("low", "<u8"), ("checksum", "<u8")])
_FILE = re.compile(r"([0-9a-f]{16})-([1-9][0-9]{0,9})\.(seg|idx|hot|used)")


class Segment(NamedTuple):
    id: int
    block_size: int

    @classmethod
    def new(cls, block_size: int) -> Self:
        """Later segments have greater ids."""
        return cls(time.time_ns() // 10**6 % 2**42 << 22 | secrets.randbits(22), block_size)

    @property
    def stride(self) -> int:
        return directio.aligned(self.block_size)

    def file(self, suffix: str) -> str:
        return f"{self.id:016x}-{self.block_size}.{suffix}"


def footprint(block_size: int) -> int:
    """What one slot takes of a tier's budget."""
    return directio.aligned(block_size) + RECORD.itemsize


def parse(data: bytes) -> NDArray[np.void]:
    return np.frombuffer(data, RECORD, len(data) // RECORD.itemsize)


def pack(digests: Iterable[bytes], checksums: Iterable[int]) -> bytes:
    pairs = zip(digests, checksums, strict=True)
    return b"".join([digest + checksum.to_bytes(8, "little") for digest, checksum in pairs])


def check_marker(place: str, text: bytes) -> None:
    try:
        found = json.loads(text)["format"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BadInput(f"{place}/{MARKER} is damaged. Delete it to use the store again.") from None
    if found != FORMAT:
        raise BadInput(
            f"KV tier {place} has format {found}, and this Seatrial reads {FORMAT}. "
            "Upgrade Seatrial, or keep the tier somewhere else."
        )


def marker() -> bytes:
    return json.dumps({"format": FORMAT}).encode()


class File(NamedTuple):
    name: str
    size: int
    changed: int
    """Nanoseconds since 1970."""
    version: object


@dataclass
class Stock:
    """What a listing says of one segment."""

    segment: Segment
    slots: int = 0
    used: int = 0
    hot: bool = False
    version: object = None
    """Differs whenever its records do."""

    @property
    def size(self) -> int:
        return self.slots * footprint(self.segment.block_size)


def take_stock(files: Iterable[File]) -> list[Stock]:
    """Files that are not a store's are left out, and so are never touched."""
    found: dict[Segment, Stock] = {}
    for file in files:
        if not (match := _FILE.fullmatch(file.name)) or int(match[2]) > MAX_BLOCK_SIZE:
            continue
        segment, suffix = Segment(int(match[1], 16), int(match[2])), match[3]
        stock = found.setdefault(segment, Stock(segment))
        stock.hot |= suffix == "hot"
        if suffix == "seg":
            stock.slots = max(stock.slots, -(-file.size // segment.stride))
        else:
            stock.used = max(stock.used, file.changed)
        if suffix == "idx":
            stock.slots = max(stock.slots, file.size // RECORD.itemsize)
            stock.version = file.version
    return list(found.values())


class Change(NamedTuple):
    """Records to read again, or with a count of zero, a segment that is gone."""

    segment: Segment
    first: int = 0
    slots: int = 0


class Writer(Protocol):
    def write(self, slot: int, buffers: Sequence[memoryview]) -> int:
        """Fills neighbouring slots. Returns the bytes sent, as `publish` does."""

    def publish(self, slot: int, records: bytes) -> int: ...

    def sync(self) -> None: ...

    def close(self, used: int) -> None:
        """Syncs, and gives back the slots that were never used."""


class Medium(Protocol):
    """Where segments lie. A call may hang or raise OSError, FileNotFoundError if one is gone."""

    name: str
    pace: Pace

    def claim(self, budget: int) -> int:
        """Makes the place a store's if it isn't yet. Returns the bytes that this takes."""

    def load(self, name: str) -> bytes: ...

    def save(self, name: str, data: bytes) -> None: ...

    def locked(self) -> AbstractContextManager[bool]:
        """Keeps other processes from spending the budget, and says whether it could."""

    def files(self) -> Iterator[File]: ...

    def changes(self) -> list[Change] | None:
        """What others have done since the last call, or None if only a listing can tell."""

    def records(self, segment: Segment, first: int = 0, count: int | None = None) -> bytes: ...

    def read(self, segment: Segment, slot: int, into: memoryview) -> int:
        """Fills an aligned buffer with whole slots, or as much as there is. Returns the bytes."""

    def create(self, segment: Segment, slots: int) -> Writer: ...

    def exists(self, segment: Segment) -> bool: ...

    def is_open(self, segment: Segment) -> bool:
        """Whether a writer, in any process, is known to hold it."""

    def touch(self, segment: Segment, when: int, hot: bool) -> None: ...

    def strike(self, segment: Segment, slots: Sequence[int]) -> None:
        """Marks slots as bad, for every process and for good."""

    def delete(self, segment: Segment) -> None: ...

    def sync(self, found: Iterable[Segment]) -> None:
        """Makes durable the names of new segments, and these, whoever wrote them."""
