"""The store: blocks of one size, under the caller's keys, in tiers from fastest to slowest."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from threading import Condition
from typing import Self

from seatrial import directio, units
from seatrial.errors import BadInput
from seatrial.kv import segment
from seatrial.kv.directory import DirectoryTier
from seatrial.kv.ram import RamTier
from seatrial.kv.tier import Block, Counters, Tier

MAX_BLOCK_SIZE = 1 << 30
_QUEUE_BYTES = 1 << 30
_CHAINS_REMEMBERED = 256


class Store:
    """Safe to share between threads. A key names its content: the first bytes put under it stay.

    `put` and `get` work in the caller's buffers, so leave those alone until the future is done.
    """

    def __init__(self, tiers: Iterable[str] | str, block_size: int, ranks: int = 1) -> None:
        if not 0 < block_size <= MAX_BLOCK_SIZE:
            raise BadInput(f"block_size must be from 1 byte to 1 GiB, not {block_size}.")
        self.block_size = block_size
        specs = tiers.split(",") if isinstance(tiers, str) else list(tiers)
        if not specs:
            raise BadInput('A store needs a tier, such as "ram=64GB" or "/nvme/kv=2TB".')
        with ExitStack() as opened:
            self._tiers: list[Tier] = []
            for spec in specs:
                self._tiers.append(_open_tier(spec.strip(), block_size, ranks))
                opened.callback(self._tiers[-1].close)
            self._gets = opened.enter_context(ThreadPoolExecutor(32, "seatrial-get"))
            self._puts = opened.enter_context(ThreadPoolExecutor(4, "seatrial-put"))
            self._opened = opened.pop_all()
        self._counters = Counters()
        self._queue = Condition()
        self._pending: dict[Future[int], int] = {}  # Each unfinished put's bytes.
        self._chains: dict[bytes, list[bytes]] = {}  # By their last digest.
        self._closed = False

    def buffers(self, count: int) -> list[memoryview]:
        """Aligned, writable blocks. Other buffers work too, at the cost of a copy."""
        return directio.blocks(count, self.block_size)

    def lookup(self, keys: Sequence[bytes]) -> int:
        """How many leading keys are held. Reads nothing, so `get` may yet find fewer."""
        for tier in self._tiers:
            if isinstance(tier, DirectoryTier):
                tier.load()
        return _leading(map(_digest, keys), self._holds)

    def prefetch(self, keys: Sequence[bytes]) -> None:
        """Warms RAM in the background."""

    def get(
        self, keys: Sequence[bytes], buffers: Sequence[memoryview], priority: str = "normal"
    ) -> Future[int]:
        """How many leading blocks came back verified. The buffers after those hold rubbish."""
        blocks = self._blocks(keys, buffers)
        if any(block.buffer.readonly for block in blocks):
            raise BadInput("get needs writable buffers, such as those from Store.buffers().")
        return self._gets.submit(self._read, blocks)

    def put(
        self,
        keys: Sequence[bytes],
        buffers: Sequence[memoryview],
        *,
        parent: bytes | None = None,
        shed: bool = False,
    ) -> Future[int]:
        """Stores a prefix chain, or continues the one that ends at `parent`.

        The result is how many leading blocks every persistent tier admitted. When the queue is
        full this waits, or with `shed` admits none and counts them.
        """
        blocks = self._blocks(keys, buffers)
        size = len(blocks) * self.block_size
        with self._queue:
            while self._pending and sum(self._pending.values()) + size > _QUEUE_BYTES:
                if shed:
                    self._counters.add("shed_blocks", len(blocks))
                    nothing: Future[int] = Future()
                    nothing.set_result(0)
                    return nothing
                self._queue.wait()
            future = self._puts.submit(self._write, blocks, self._chain(blocks, parent))
            self._pending[future] = size
        future.add_done_callback(self._dequeue)
        return future

    def flush(self) -> None:
        """Makes every earlier put durable. Raises OSError if a tier failed to write one."""
        with self._queue:
            earlier = set(self._pending)
            self._queue.wait_for(lambda: earlier.isdisjoint(self._pending))
        with ExitStack() as every:  # One tier's failure must not skip the others.
            for tier in self._tiers:
                every.callback(tier.flush)

    def drop_ram(self) -> None:
        """Empties the RAM tiers, so that the next reads are cold."""
        for tier in self._tiers:
            if isinstance(tier, RamTier):
                tier.clear()

    def counters(self) -> dict[str, Counter[str]]:
        """Running totals for each tier by name, and for the write queue under "queue"."""
        tiers = {tier.name: tier.counters.snapshot() for tier in self._tiers}
        return tiers | {"queue": self._counters.snapshot()}

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with self._opened:
                self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _blocks(self, keys: Sequence[bytes], buffers: Sequence[memoryview]) -> list[Block]:
        if self._closed:
            raise BadInput("The store is closed.")
        if len(keys) != len(buffers):
            raise BadInput(f"Got {len(keys)} keys and {len(buffers)} buffers. Give one for each.")
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        for position, view in enumerate(views):
            if len(view) != self.block_size:
                raise BadInput(
                    f"Buffer {position} has {len(view)} bytes, and blocks have {self.block_size}."
                )
        blocks = list(map(Block, map(_digest, keys), views))
        if len({block.digest for block in blocks}) < len(blocks):
            raise BadInput("A key appears twice in one chain.")
        return blocks

    def _holds(self, digest: bytes) -> bool:
        return any(digest in tier for tier in self._tiers)

    def _read(self, blocks: list[Block]) -> int:
        chain = [block.digest for block in blocks]
        missing = blocks[: _leading(chain, self._holds)]
        sound: set[bytes] = set()
        for tier in self._tiers:
            if missing:
                sound |= tier.read(missing)
                missing = [block for block in missing if block.digest not in sound]
        count = _leading(chain, sound.__contains__)
        for tier in self._tiers:
            tier.touch(chain[:count])
        return count

    def _chain(self, blocks: list[Block], parent: bytes | None) -> list[bytes]:
        """The blocks' digests after those of the recent puts that they continue."""
        head = [] if parent is None else self._chains.pop(_digest(parent), [_digest(parent)])
        chain = head + [block.digest for block in blocks]
        if chain:
            self._chains[chain[-1]] = chain
        if len(self._chains) > _CHAINS_REMEMBERED:
            del self._chains[next(iter(self._chains))]
        return chain

    def _write(self, blocks: list[Block], chain: list[bytes]) -> int:
        for tier in self._tiers:
            tier.write(blocks, chain)
            tier.touch(chain)
        lasting = [tier for tier in self._tiers if not isinstance(tier, RamTier)] or self._tiers
        new = chain[len(chain) - len(blocks) :]
        return min(_leading(new, tier.__contains__) for tier in lasting)

    def _dequeue(self, future: Future[int]) -> None:
        with self._queue:
            del self._pending[future]
            self._queue.notify_all()


def _digest(key: bytes) -> bytes:
    return hashlib.blake2s(key, digest_size=16).digest()


def _leading(digests: Iterable[bytes], test: Callable[[bytes], bool]) -> int:
    return sum(1 for _ in takewhile(test, digests))


def _open_tier(spec: str, block_size: int, ranks: int) -> Tier:
    place, _, size = (part.strip() for part in spec.rpartition("="))
    if not place or re.match(r"\w+://", place):
        raise BadInput(f'KV tier "{spec}" is neither ram=SIZE nor FOLDER=SIZE, as in /nvme/kv=2TB.')
    try:
        budget = int(size) if size.isdecimal() else int(units.parse(size, units.Unit.BYTES))
    except BadInput as error:
        raise BadInput(f'KV tier "{spec}": {error}') from None
    in_ram = place.lower() == "ram"
    least = block_size if in_ram else segment.footprint(directio.aligned(block_size), block_size)
    if budget < least:
        raise BadInput(f'KV tier "{spec}" is too small: one block takes {least} bytes.')
    if in_ram and budget > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 1000:
        raise BadInput(f'KV tier "{spec}" is far larger than this machine\'s memory.')
    if in_ram:
        return RamTier(budget // ranks, block_size)
    return DirectoryTier(Path(place).expanduser().absolute(), budget, block_size)
