"""The connector's half in each worker: copies this rank's share of blocks, in the background."""

from concurrent.futures import Future
from math import gcd
from typing import Any, TypeVar

import torch

from seatrial.errors import BadInput
from seatrial.kv import Store
from seatrial.kv.adapters.device import Copy, Mover
from seatrial.kv.adapters.vllm import model
from seatrial.kv.adapters.vllm.messages import Orders, Saved, Shard

_Key = TypeVar("_Key")


class Worker:
    def __init__(
        self,
        config: Any,
        caches: Any,
        tensors: dict[str, torch.Tensor],
        tiers: list[str],
        ranks: int,
    ) -> None:
        pages = _pages(caches, tensors)
        self._pages = _stacked(list(pages.values()))
        self._sizes = [page[0].nbytes for page in self._pages]
        self.shard = Shard(model.scope(config, pages), sum(self._sizes))
        store = Store(tiers, block_size=self.shard.block_size, ranks=ranks)
        # Blocks that wait to be saved cannot be reused, so slow storage may hold only a quarter.
        backlog = caches.num_blocks * store.block_size // 4
        self.mover = Mover(store, self._pages[0].device, backlog)
        self._loads: dict[str, Future[int]] = {}
        self._targets: dict[str, list[int]] = {}
        self._saves: dict[int, Future[int]] = {}
        self.bad_block_ids: set[int] = set()

    def load(self, orders: Orders) -> None:
        if orders.make_cold:
            self.mover.make_cold()
        for request, (names, ids, priority) in orders.loads.items():
            keys, self._targets[request] = self.shard.keys(names), ids
            self._loads[request] = self.mover.load(keys, self._copy(ids, inward=True), priority)
        for names in orders.prefetches:
            self.mover.prefetch(self.shard.keys(names))

    def save(self, orders: Orders) -> None:
        for number, (names, ids, _) in orders.saves.items():
            keys = self.shard.keys(names)
            self._saves[number] = self.mover.save(keys, self._copy(ids, inward=False))

    def loaded(self) -> set[str]:
        finished = _take_finished(self._loads)
        for request, count in finished.items():
            self.bad_block_ids.update(self._targets.pop(request)[count:])
        return set(finished)

    def saved(self) -> Saved | None:
        finished = _take_finished(self._saves)
        return Saved(list(finished.items())) if finished else None

    def _copy(self, block_ids: list[int], *, inward: bool) -> Copy:
        def copy(blocks: slice, rows: torch.Tensor) -> None:
            ids = torch.tensor(block_ids[blocks], device=rows.device)
            for page, part in zip(self._pages, rows.split_with_sizes(self._sizes, 1), strict=True):
                staged = part.view(page.dtype).view(-1, *page.shape[1:])
                if inward:
                    page.index_copy_(0, ids, staged)
                else:
                    torch.index_select(page, 0, ids, out=staged)

        return copy


def _take_finished(jobs: dict[_Key, Future[int]]) -> dict[_Key, int]:
    return {key: jobs.pop(key).result() for key in list(jobs) if jobs[key].done()}


def _stacked(pages: list[torch.Tensor]) -> list[torch.Tensor]:
    """Layers that are alike and evenly spaced, as most are, as one [block, layer, ...].

    A kernel for each layer of each window would vie with the model for the interpreter.
    """
    first, last = pages[0], pages[-1]
    start = int(first.storage_offset())
    step = (int(last.storage_offset()) - start) // max(1, len(pages) - 1)
    kinds = {(page.untyped_storage().data_ptr(), page.shape, page.stride()) for page in pages}
    even = all(page.storage_offset() == start + n * step for n, page in enumerate(pages))
    if len(kinds) > 1 or step <= 0 or not even:
        return pages
    return [first.as_strided((len(pages), *first.shape), (step, *first.stride())).movedim(0, 1)]


def _pages(caches: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Each layer's cache as [block, ...], in the widest integers that fit: those copy fastest."""
    pages: dict[int, tuple[str, torch.Tensor]] = {}  # By address, since layers can share a cache.
    for name, spec in model.specs(caches.kv_cache_groups[0]).items():
        tensor = tensors.get(name)
        if (
            not isinstance(tensor, torch.Tensor)
            or tensor.ndim != 4
            or tensor.stride(-1) != 1
            or spec.page_size_bytes % tensor[0].nbytes
            or tensor.nbytes < caches.num_blocks * spec.page_size_bytes
        ):
            raise BadInput(
                f"The KV cache of {name} is not whole pages of [block, head, token, content], "
                "so Seatrial cannot restore it. Try another attention back end."
            )
        split = spec.page_size_bytes // tensor[0].nbytes  # Some kernels take smaller blocks.
        page = tensor[: caches.num_blocks * split].view(torch.uint8)
        pages.setdefault(page.data_ptr(), (name, torch.unflatten(page, 0, (-1, split))))
    width = 8
    for _, page in pages.values():
        width = gcd(width, int(page.storage_offset()), page.shape[-1], *page.stride()[:-1])
    word = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[width]
    return {name: page.view(word) for name, page in pages.values()}
