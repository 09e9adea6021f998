"""What the store asks of a tier."""

from collections import Counter
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest


class Block(NamedTuple):
    digest: bytes
    """The 16 bytes that stand for the caller's key."""
    buffer: memoryview

    def checksum(self) -> int:
        """Covers the key too, so that a sound block in the wrong place fails its check."""
        return xxh3_64_intdigest(self.buffer, xxh3_64_intdigest(self.digest))


class Counters:
    def __init__(self) -> None:
        self._lock = Lock()
        self._counts: Counter[str] = Counter()

    def add(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def snapshot(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()


class Tier(Protocol):
    """Called from many threads. A fault is a miss and a count, never an exception."""

    name: str
    counters: Counters

    def __contains__(self, digest: bytes) -> bool: ...

    def read(self, blocks: Sequence[Block]) -> set[bytes]:
        """Fills the blocks that it holds, and returns the digests of those that checked out."""

    def write(self, blocks: Sequence[Block], chain: Sequence[bytes]) -> None:
        """Keeps as many leading blocks as fit without evicting any of the chain that they end."""

    def touch(self, chain: Sequence[bytes]) -> None:
        """Marks a chain as used, its head last: a tail is worthless without it."""

    def flush(self) -> None:
        """Makes what was written durable, or raises OSError."""

    def close(self) -> None: ...
