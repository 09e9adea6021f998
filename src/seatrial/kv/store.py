"""The store: blocks of one size, under the caller's keys, in tiers from fastest to slowest."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import lru_cache
from threading import Event, Lock
from typing import Any, Self

import numpy as np

from seatrial import directio
from seatrial.errors import BadInput, suggestion
from seatrial.kv import segment, spec, threads
from seatrial.kv.backlog import Backlog
from seatrial.kv.order import SHARES
from seatrial.kv.persistent import PersistentTier
from seatrial.kv.ram import RamTier
from seatrial.kv.reads import Reads
from seatrial.kv.restore import Restore
from seatrial.kv.tier import Block, Counters, Tier, leading
from seatrial.kv.warming import Warming
from seatrial.kv.writes import Writes

DEADLINE = 5.0
_WRITE_DEADLINES = 3  # A healthy sync can take seconds.


class Store:
    """Safe to share between threads. A key names its content: the first bytes put under it stay.

    `put` and `get` work in the caller's buffers until the future is done, and never after.
    Each of `ranks` processes on a host takes its share of `ram=`. A tier that leaves a read
    unanswered for `deadline` seconds is passed over until it answers again.
    """

    def __init__(
        self,
        tiers: Iterable[str] | str,
        block_size: int,
        ranks: int = 1,
        deadline: float = DEADLINE,
    ) -> None:
        if not 0 < block_size <= segment.MAX_BLOCK_SIZE:
            raise BadInput(f"block_size must be from 1 byte to 1 GiB, not {block_size}.")
        if ranks < 1 or not deadline > 0:
            raise BadInput(f"ranks and deadline must be above zero, not {ranks} and {deadline}.")
        self.block_size = block_size
        self._tiers = _open(spec.parse(tiers), block_size, ranks, deadline)
        self._ram = self._tiers[0] if isinstance(self._tiers[0], RamTier) else None
        self._counters = Counters()
        self._reads = Reads(self._tiers, block_size, lambda *it: self._warming.promote(*it))
        self._writes = [
            Writes(tier, self._reads.gauge(number), block_size, _WRITE_DEADLINES * deadline)
            for number, tier in enumerate(self._tiers)
        ]
        self._backlog = Backlog(self._writes, bool(self._ram), block_size, self._counters)
        self._warming = Warming(self._tiers, self._reads, self._backlog)
        self._gets: set[Future[int]] = set()
        self._closing, self._closed = Lock(), Event()
        threads.start("deadlines", self._keep_deadlines, deadline)

    def buffers(self, count: int) -> list[memoryview]:
        """Aligned, writable blocks. Other buffers work too, and cost `put` a copy."""
        return directio.blocks(count, self.block_size)

    def lookup(self, keys: Sequence[bytes]) -> int:
        """How many leading keys are held. Reads no block, so `get` may yet find fewer."""
        digests = _digests(keys)
        held = np.zeros(len(digests), np.bool_)
        for tier in self._tiers:
            if not held.all():
                tier.catch_up(needed=False)
                held |= tier.holds(digests)
        return leading(held)

    def get(
        self, keys: Sequence[bytes], buffers: Sequence[Any], priority: str = "normal"
    ) -> Future[int]:
        """How many leading blocks came back verified. The buffers after those hold rubbish."""
        return self._get(*self._checked(keys, buffers), priority, None)

    def get_into(self, keys: Sequence[bytes], memory: Any, priority: str = "normal") -> Future[int]:
        """Like `get`, with no copy: the device writes straight into one piece of aligned memory,
        where each block takes its size rounded up to 4096 bytes.

        If fewer blocks come back than were asked for, use those and then drop the memory. A read
        that hung may yet land in the rest.
        """
        stride, view = directio.aligned(self.block_size), _bytes(memory)
        if len(view) < len(keys) * stride:
            raise BadInput(f"{len(keys)} blocks need {len(keys) * stride} bytes, not {len(view)}.")
        views = [view[at : at + self.block_size] for at in range(0, len(keys) * stride, stride)]
        return self._get(
            self._chain(keys), views, priority, view if directio.is_aligned(view) else None
        )

    def _get(
        self,
        digests: Sequence[bytes],
        views: list[memoryview],
        priority: str,
        lent: memoryview | None,
    ) -> Future[int]:
        if any(view.readonly for view in views):
            raise BadInput("get needs writable buffers, such as those from Store.buffers().")
        if priority not in SHARES:
            raise BadInput(
                f'There is no priority "{priority}". {suggestion(str(priority), SHARES)}'
            )
        hot = self._warming.note_get(digests)

        def plan() -> Restore:
            places = [tier.locate(digests) for tier in self._tiers]
            return Restore(digests, views, places, ram=bool(self._ram), hot=hot, lent=lent)

        if (restore := plan()).count < len(digests):
            for tier in self._tiers:
                tier.catch_up(needed=True)
            restore = plan()
        future, asked = restore.lease.future, len(digests)

        def count(done: Future[int]) -> None:
            self._counters.add("hit_blocks", done.result())
            self._counters.add("missed_blocks", asked - done.result())
            self._gets.discard(done)

        self._gets.add(future)
        future.add_done_callback(count)
        self._reads.submit(restore, priority)
        return future

    def prefetch(self, keys: Sequence[bytes]) -> None:
        """Warms RAM in the background with as many leading blocks as it has room for."""
        self._warming.prefetch(_digests(keys))

    def put(
        self,
        keys: Sequence[bytes],
        buffers: Sequence[Any],
        *,
        parent: bytes | None = None,
        shed: bool = False,
    ) -> Future[int]:
        """Stores a prefix chain, or continues the one that ends at `parent`.

        The result is how many leading blocks every persistent tier admitted. When the queue is
        full this waits, or with `shed` admits none and counts them.
        """
        blocks = list(map(Block, *self._checked(keys, buffers)))
        return self._backlog.put(blocks, None if parent is None else _digests([parent])[0], shed)

    def count_shed(self, blocks: int) -> None:
        """For a caller with a queue of its own, which dropped blocks before `put`."""
        self._counters.add("shed_blocks", blocks)

    def flush(self) -> None:
        """Makes every earlier put durable. Raises OSError if a tier failed to write one."""
        self._backlog.await_earlier()
        with ExitStack() as every:  # One tier's failure must not skip the others.
            for writes in self._writes:
                every.callback(writes.flush)

    def drop_ram(self) -> None:
        """Empties the RAM tier, so that the next reads are cold. No earlier call refills it."""
        if self._ram:
            self._ram.clear()
            self._warming.cancel()

    def counters(self) -> dict[str, Counter[str]]:
        """Running totals for each tier by name, and for the store as a whole under "queue"."""
        tiers = {tier.name: tier.counters.snapshot() for tier in self._tiers}
        return tiers | {"queue": self._counters.snapshot()}

    def gauges(self) -> dict[str, dict[str, float]]:
        """How things stand now, under the same names as `counters`."""
        found: dict[str, dict[str, float]] = {"queue": {"queued_bytes": self._backlog.size}}
        for number, tier in enumerate(self._tiers):
            counts = tier.counters.snapshot()
            found[tier.name] = own = {
                "up": float(tier.up),
                "budget_bytes": tier.budget,
                "held_bytes": tier.held_blocks() * self.block_size,
            }
            if counts["read_bytes"]:
                own["read_speed"] = self._reads.gauge(number).speed
            if counts["device_bytes"] and counts["written_bytes"]:
                own["write_amplification"] = counts["device_bytes"] / counts["written_bytes"]
        return found

    def close(self) -> None:
        """Finishes what is under way. A tier that cannot be written is logged, and left."""
        if not self._closing.acquire(blocking=False):
            return
        self._warming.cancel()
        wait(self._gets.copy())
        self._reads.close()
        for tier, writes in zip(self._tiers, self._writes, strict=True):
            for step in writes.flush, writes.close:
                try:
                    step()
                except OSError as error:
                    threads.report(tier.name, error)
        self._closed.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep_deadlines(self, deadline: float) -> None:
        while not self._closed.wait(min(1, deadline / 10)):
            self._reads.expire(deadline)
            for writes in self._writes:
                writes.expire()

    def _checked(
        self, keys: Sequence[bytes], buffers: Sequence[Any]
    ) -> tuple[Sequence[bytes], list[memoryview]]:
        if len(keys) != len(buffers):
            raise BadInput(f"Got {len(keys)} keys and {len(buffers)} buffers. Give one for each.")
        views = list(map(_bytes, buffers))
        for position, view in enumerate(views):
            if len(view) != self.block_size:
                raise BadInput(
                    f"Buffer {position} has {len(view)} bytes, and blocks have {self.block_size}."
                )
        return self._chain(keys), views

    def _chain(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        if self._closing.locked():
            raise BadInput("The store is closed.")
        digests = _digests(keys)
        if len(set(digests)) < len(digests):
            raise BadInput("A key appears twice in one chain.")
        return digests


def _bytes(buffer: Any) -> memoryview:
    try:
        return memoryview(buffer).cast("B")
    except TypeError as error:
        raise BadInput(f"Each buffer must be one contiguous piece of memory: {error}.") from None


@lru_cache(128)  # A scheduler asks about the same waiting requests at every step.
def _remembered(keys: tuple[bytes, ...]) -> tuple[bytes, ...]:
    return tuple([hashlib.blake2s(key, digest_size=16).digest() for key in keys])


def _digests(keys: Sequence[bytes]) -> Sequence[bytes]:
    try:
        return _remembered(tuple(keys))
    except TypeError:
        raise BadInput("Keys must be bytes, such as those from prefix_keys().") from None


def _open(specs: list[spec.Spec], block_size: int, ranks: int, deadline: float) -> list[Tier]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for place, budget, _ in specs:
        # A folder's marker and its smallest ring of news take under 500 bytes.
        least = block_size * ranks if place == spec.RAM else segment.footprint(block_size) + 500
        if budget < least:
            raise BadInput(f"KV tier {place} is too small: it needs at least {least} bytes.")
        if place == spec.RAM and budget > memory * 1000:
            raise BadInput(f"KV tier {place}={budget} is far larger than this machine's memory.")
    tiers: list[Tier] = []
    with ExitStack() as opened:
        for it in specs:
            if it.place == spec.RAM:
                tiers.append(RamTier(it.budget // ranks, block_size))
            else:
                tier = PersistentTier(it, spec.medium(it.place, deadline), block_size, deadline)
                opened.callback(tier.close)
                tier.await_open()
                tiers.append(tier)
        opened.pop_all()
    return tiers
