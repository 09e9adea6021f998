"""The connector's half in the scheduler: decides what is loaded and saved."""

import itertools
import secrets
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from seatrial.kv.adapters.device import Priority
from seatrial.kv.adapters.identity import fingerprint
from seatrial.kv.adapters.vllm.holdings import Holdings
from seatrial.kv.adapters.vllm.messages import Chain, Orders
from seatrial.kv.keys import scope_key


@dataclass
class _Progress:
    request: Any
    scope: bytes
    first: int = 0
    """The first block that the device lacks."""
    saved: int = 0
    ran: bool = False
    """Until it has, vLLM counts blocks as computed that any connector is still loading."""
    failed: bool = False
    stale: bool = False
    """It may hold KV from weights that have since changed."""


@dataclass
class _Save:
    request_id: str
    names: list[bytes]
    blocks: list[Any]
    held: list[int] = field(default_factory=list)  # By each worker that has finished.


class Planner:
    def __init__(self, manager: Any, holdings: Holdings, caches: Any, config: Any) -> None:
        self._manager, self.holdings = manager, holdings
        self._block_tokens: int = config.cache_config.block_size
        self._hashes_a_block = self._block_tokens // (caches.hash_block_size or self._block_tokens)
        self._lookahead: int = config.num_prefill_lookahead_tokens
        self._workers: int = config.parallel_config.world_size
        self._requests: dict[str, _Progress] = {}
        self._arrived: set[str] = set()
        self._prefilling: set[str] = set()
        self._loads: dict[str, Chain] = {}
        self._saves: dict[int, _Save] = {}
        self._numbers, self._orders, self._epoch = itertools.count(), Orders(), b""

    def arrive(self, request: Any) -> None:
        # vLLM's hashes cover an adapter's name and path, but not the weights that are there.
        lora = request.lora_request
        scope = scope_key(fingerprint(lora.lora_path, None, "adapter_config.json")) if lora else b""
        self._requests[request.request_id] = _Progress(request, scope)
        self._arrived.add(request.request_id)

    def match(self, request: Any, computed: int) -> int:
        """How many tokens can be loaded after the `computed` that the device has."""
        progress = self._requests[request.request_id]
        if progress.failed or progress.stale:  # Storage may still list a block that failed.
            return 0
        progress.first = computed // self._block_tokens
        names = self._names(progress, request.num_tokens - 1)[progress.first :]
        return self.holdings.count(names) * self._block_tokens

    def admit(self, request: Any, blocks: Any, tokens: int) -> None:
        name = request.request_id
        progress = self._requests[name]
        self._arrived.discard(name)
        self._prefilling.add(name)
        progress.ran = False
        if not tokens:
            return
        span = slice(progress.first, progress.first + tokens // self._block_tokens)
        names = self._names(progress, request.num_tokens)[span]
        chain = Chain(names, blocks.get_block_ids()[0][span], _priority(request))
        self._loads[name] = self._orders.loads[name] = chain

    def finish(self, request: Any) -> None:
        name = request.request_id
        if (progress := self._requests.pop(name, None)) and progress.ran:
            self._save(progress)
        self._arrived.discard(name)
        self._prefilling.discard(name)
        self._loads.pop(name, None)  # vLLM keeps its blocks until the workers have finished.

    def orders(self, scheduled: Container[str]) -> Orders:
        """A prompt is saved as soon as it is computed, and its answer when that ends."""
        for name in list(self._prefilling):
            progress = self._requests[name]
            progress.ran |= name in scheduled
            if progress.ran and _computed(progress.request) >= progress.request.num_prompt_tokens:
                self._prefilling.remove(name)
                self._save(progress)
        while self._arrived and self.holdings.can_prefetch:  # These have to wait their turn.
            progress = self._requests[self._arrived.pop()]
            names = self._names(progress, progress.request.num_tokens - 1)
            if held := self.holdings.count(names):
                self._orders.prefetches.append(names[:held])
        orders, self._orders = self._orders, Orders()
        return orders

    def update(self, output: Any) -> None:
        for name, load in list(self._loads.items()):
            self._follow_load(self._requests[name], load, output)
        saved = output.kv_connector_worker_meta
        for number, held in saved.reports if saved else ():
            save = self._saves[number]
            save.held.append(held)
            if len(save.held) == self._workers:
                del self._saves[number]
                self._manager.block_pool.free_blocks(reversed(save.blocks))
                self.holdings.add(save.names[: min(save.held)])

    def busy(self) -> bool:
        return bool(self._saves) or self._orders.make_cold

    def will_free_blocks(self) -> bool:
        return any(save.request_id not in self._requests for save in self._saves.values())

    def make_cold(self) -> None:
        self.holdings.drop_ram()
        self._orders.make_cold = True

    def forget(self) -> None:
        """Stored blocks may be another engine's too, so they stay. This one stops finding them."""
        self._epoch = secrets.token_bytes(16)
        for progress in self._requests.values():
            progress.stale = True

    def _follow_load(self, progress: _Progress, load: Chain, output: Any) -> None:
        request = progress.request
        if output.invalid_block_ids and not output.invalid_block_ids.isdisjoint(load.block_ids):
            progress.failed, sound = True, request.num_computed_tokens
            self.holdings.discard(load.names[sound // self._block_tokens - progress.first :])
            if (stats := request.prefill_stats) and not request.num_preemptions:
                # Or the reply's `cached_tokens` would count what is about to be recomputed.
                local = stats.num_local_cached_tokens
                stats.set(request.num_prompt_tokens, min(local, sound), max(0, sound - local))
        if request.request_id in (output.finished_recving or ()):
            del self._loads[request.request_id]
            if progress.failed:
                progress.saved = 0
            else:
                self.holdings.add(load.names)

    def _save(self, progress: _Progress) -> None:
        request = progress.request
        # A drafter that reads several tokens ahead has guessed them, and will write those again.
        names = self._names(progress, max(0, _computed(request) - max(0, self._lookahead - 1)))
        if len(names) <= progress.saved or progress.stale:
            return
        progress.saved = len(names)
        blocks = list(self._manager.get_blocks(request.request_id).blocks[0][: len(names)])
        # A reference of our own, so that neither an abort nor a preemption frees them under a copy.
        self._manager.block_pool.touch(blocks)
        number = next(self._numbers)
        self._saves[number] = _Save(request.request_id, names, blocks)
        self._orders.saves[number] = Chain(names, [block.block_id for block in blocks])

    def _names(self, progress: _Progress, tokens: int) -> list[bytes]:
        """vLLM's hashes cover tokens, images, embeddings, adapter and salt to a block's end.

        The KV of an EAGLE or MTP drafter depends on the tokens just after that too.
        """
        request, size, ahead = progress.request, self._block_tokens, self._lookahead
        step, scope = self._hashes_a_block, self._epoch + progress.scope
        count = max(0, min(tokens, request.num_tokens - ahead)) // size
        names = [scope + each for each in request.block_hashes[step - 1 : count * step : step]]
        for n in range(len(names) if ahead else 0):
            end = (n + 1) * size
            names[n] += str(list(request.all_token_ids[end : end + ahead])).encode()
        return names


def _computed(request: Any) -> int:
    """Steps still in flight do not count: their speculated tokens may yet be rejected."""
    return max(0, int(request.num_computed_tokens - request.num_in_flight_tokens))


def _priority(request: Any) -> Priority:
    return "high" if request.priority < 0 else "low" if request.priority > 0 else "normal"
