"""The bounded queue of puts, which hands each to the tiers and gathers their answers."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from threading import Condition

from seatrial import directio
from seatrial.kv import threads
from seatrial.kv.tier import Block, Counters, Put, copy
from seatrial.kv.writes import Writes

QUEUE_BYTES = 1 << 30
_PROMOTION_BYTES = 256 << 20  # These are copies of our own, and must not crowd out puts.
_CHAINS_REMEMBERED = 256


class Backlog:
    def __init__(
        self, writes: Sequence[Writes], ram: bool, block_size: int, counters: Counters
    ) -> None:
        self.size = 0
        self._writes, self._block_size, self._counters = writes, block_size, counters
        self._lasting = slice(1 if ram and len(writes) > 1 else 0, None)
        self._chains: dict[bytes, list[bytes]] = {}  # By their last digest.
        self._unanswered: set[Future[int]] = set()
        self._changed = Condition()

    def put(self, blocks: list[Block], parent: bytes | None, shed: bool) -> Future[int]:
        size, future = len(blocks) * self._block_size, threads.running()
        with self._changed:
            while self.size and self.size + size > QUEUE_BYTES:
                if shed:
                    self._counters.add("shed_blocks", len(blocks))
                    future.set_result(0)
                    return future
                self._changed.wait()
            self.size += size
            chain = self._chain(blocks, parent)
            self._unanswered.add(future)
        future.add_done_callback(self._unanswered.discard)
        puts = [Put(blocks, chain) for _ in self._writes]
        answers = [put.lease.future for put in puts]
        left = set(answers)

        def gather(answer: Future[int]) -> None:
            with self._changed:
                left.remove(answer)
                if left:
                    return
            self._release(size)
            future.set_result(min(it.result() for it in answers[self._lasting]))

        for put, writes in zip(puts, self._writes, strict=True):
            put.lease.future.add_done_callback(gather)
            writes.submit(put)
        return future

    def await_earlier(self) -> None:
        wait(self._unanswered.copy())

    def promote(self, tier: int, blocks: Sequence[Block], chain: Sequence[bytes]) -> None:
        """Copies blocks for one tier, unless the queue is busy."""
        size = len(blocks) * self._block_size
        with self._changed:
            if self.size and self.size + size > _PROMOTION_BYTES:
                return
            self.size += size
        copies = list(
            map(Block, (it.digest for it in blocks), directio.blocks(len(blocks), self._block_size))
        )
        for block, own in zip(blocks, copies, strict=True):
            copy(block.buffer, own.buffer)
        put = Put(copies, chain, promotion=True)
        put.lease.future.add_done_callback(lambda _: self._release(size))
        self._writes[tier].submit(put)

    def _release(self, size: int) -> None:
        with self._changed:
            self.size -= size
            self._changed.notify_all()

    def _chain(self, blocks: list[Block], parent: bytes | None) -> list[bytes]:
        """The blocks' digests after those of the recent puts that they continue."""
        head = [] if parent is None else self._chains.pop(parent, [parent])
        chain = head + [block.digest for block in blocks]
        if chain:
            self._chains[chain[-1]] = chain
        if len(self._chains) > _CHAINS_REMEMBERED:
            del self._chains[next(iter(self._chains))]
        return chain
