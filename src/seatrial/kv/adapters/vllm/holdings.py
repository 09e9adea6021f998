"""What the scheduler believes that the workers hold. A wrong yes costs a recompute, no more."""

from collections import OrderedDict
from itertools import takewhile

from seatrial.kv import Store, spec
from seatrial.kv.adapters.vllm.messages import Shard


class Holdings:
    """Answers at once, where asking the workers would delay every request by a step or two.

    Persistent tiers are looked up directly, for the first rank. RAM is private to each worker,
    so it is taken to hold the blocks that they last reported, as many as fit.
    """

    def __init__(self, tiers: list[str], shard: Shard, ranks: int) -> None:
        ram = sum(it.budget for it in spec.parse(tiers) if it.place == spec.RAM)
        lasting = [tier for tier in tiers if tier.strip() and spec.parse(tier)[0].place != spec.RAM]
        self._store = Store(lasting, block_size=shard.block_size) if lasting else None
        self._shard, self._room = shard, ram // ranks // shard.block_size
        self._recent: OrderedDict[bytes, None] = OrderedDict()
        self.can_prefetch = bool(ram and lasting)

    def count(self, names: list[bytes]) -> int:
        stored = self._store.lookup(self._shard.keys(names)) if self._store else 0
        return stored + sum(1 for _ in takewhile(self._recent.__contains__, names[stored:]))

    def add(self, names: list[bytes]) -> None:
        for name in reversed(names):  # A chain's tail goes before its head.
            self._recent[name] = None
            self._recent.move_to_end(name)
        while len(self._recent) > self._room:
            self._recent.popitem(last=False)

    def discard(self, names: list[bytes]) -> None:
        for name in names:
            self._recent.pop(name, None)

    def drop_ram(self) -> None:
        self._recent.clear()

    def close(self) -> None:
        if self._store:
            self._store.close()
