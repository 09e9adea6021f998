"""What the store asks of a tier."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from seatrial.kv.threads import Lease

RUN_BYTES = 4 << 20  # One system call. Larger gains nothing, and leaves threads idle.
SHORT_RUN_BYTES = 1 << 20
HOT_SHARE = 0.5  # How much of a tier is kept for what has been read more than once.

Mask = NDArray[np.bool_]
Place = tuple[int, int, int]
"""Segment, slot and checksum."""


class Block(NamedTuple):
    digest: bytes
    """The 16 bytes that stand for the caller's key."""
    buffer: memoryview


def checksum(digest: bytes, data: memoryview) -> int:
    """Covers the key too, so that a sound block in the wrong place fails its check."""
    return xxh3_64_intdigest(data, xxh3_64_intdigest(digest))


def copy(source: memoryview, target: memoryview) -> None:
    if len(source) < 256 << 10:  # Handing over the interpreter's lock would cost more.
        target[:] = source
    else:
        np.copyto(np.frombuffer(target, np.uint8), np.frombuffer(source, np.uint8))


def leading(held: Mask) -> int:
    return len(held) if held.all() else int(held.argmin())


@dataclass(eq=False)
class Put:
    """Blocks on their way into one tier."""

    blocks: Sequence[Block]
    chain: Sequence[bytes]
    """Their digests after those of their ancestors, none of which may be evicted for them."""
    promotion: bool = False
    lease: Lease = field(default_factory=Lease)
    began: float = field(default_factory=time.monotonic)


class Pace(NamedTuple):
    readers: int
    writers: int
    speed: float
    """Bytes a second, until reads have been timed."""
    remote: bool = False
    """Latency is high, and writes do not hold up reads: ask for much at once."""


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
    """Called from many threads. Those methods that may hang say so, and the rest do no I/O."""

    name: str
    budget: int
    pace: Pace
    counters: Counters

    @property
    def up(self) -> bool:
        """A tier that is down holds nothing, until it answers again."""

    def catch_up(self, *, needed: bool) -> None:
        """Learns what other processes have done, within a short bound."""

    def holds(self, digests: Sequence[bytes]) -> Mask: ...

    def locate(self, digests: Sequence[bytes]) -> list[Place | None]: ...

    def held_blocks(self) -> int: ...

    def read(
        self, digests: Sequence[bytes], places: Sequence[Place], into: Sequence[memoryview]
    ) -> list[bool]:
        """Fills buffers and says which checked out. May hang, or raise OSError."""

    def suspect(self, digests: Sequence[bytes], places: Sequence[Place]) -> None:
        """Hears that a read hung or raised."""

    def writes(self, put: Put, run_blocks: Callable[[], int]) -> Iterator[Callable[[], None]]:
        """Finds room for as many leading blocks as fit, and yields the work of filling it.

        Both may hang, or raise OSError.
        """

    def touch(self, chain: Sequence[bytes], hot: int = 0) -> None:
        """Marks a chain as used, its head last: a tail is worthless without it.

        The first `hot` blocks have been read before.
        """

    def flush(self) -> None:
        """Makes what was written durable. May hang, or raise OSError."""

    def close(self) -> None:
        """May hang, or raise OSError."""
