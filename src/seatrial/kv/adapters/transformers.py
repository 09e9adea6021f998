"""Saves and restores the prefix of a Transformers `DynamicCache`."""

from collections import deque
from collections.abc import Iterable, Sequence

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.kv import Store, prefix_keys

BLOCK_TOKENS = 16


class PrefixCache:
    """For one sequence at a time. A block is laid out [layer, key or value, head, token, dim].

    `sample` is any filled cache from the model, and gives the layout. `identity` must change
    whenever the weights or anything else that shapes the KV does.
    """

    def __init__(self, tiers: Iterable[str] | str, sample: DynamicCache, identity: str) -> None:
        shapes = {part.shape for part in _parts(sample)}
        if len(shapes) != 1:
            raise BadInput("This model's KV cache differs in shape between layers, or K and V.")
        first = sample.layers[0].keys
        _, heads, _, width = first.shape
        self._shape = (2 * len(sample.layers), heads, BLOCK_TOKENS, width)
        self._dtype, self._device = first.dtype, first.device
        self._scope = identity, str(self._dtype), str(self._shape)
        # Faulting in fresh pages takes longer than reading into them.
        self._spare: deque[memoryview] = deque(maxlen=4)
        self.store = Store(tiers, block_size=BLOCK_TOKENS * bytes_per_token(sample))

    def restore(self, tokens: Sequence[int], salt: str | None = None) -> DynamicCache:
        """The longest stored prefix. The last token is always left, to compute logits from."""
        keys = prefix_keys(tokens, BLOCK_TOKENS, *self._scope, salt)
        cache = DynamicCache()
        if not (held := self.store.lookup(keys)):
            return cache
        region, staged, buffers = self._stage(held)
        if count := self.store.get(keys[:held], buffers).result():
            blocks = staged[:count].to(self._device).permute(1, 2, 0, 3, 4)
            for layer in range(len(blocks) // 2):
                both = blocks[2 * layer : 2 * layer + 2].flatten(2, 3)[:, :, : len(tokens) - 1]
                cache.update(both[:1], both[1:], layer)
        self._spare.append(region)
        return cache

    def save(self, tokens: Sequence[int], cache: DynamicCache, salt: str | None = None) -> None:
        """Copies out the blocks that are new, and writes them in the background or sheds them."""
        keys = prefix_keys(tokens[: cache.get_seq_length()], BLOCK_TOKENS, *self._scope, salt)
        if (held := self.store.lookup(keys)) == len(keys):
            return
        region, staged, buffers = self._stage(len(keys) - held)
        for position, part in enumerate(_parts(cache)):
            new = part.detach()[0, :, held * BLOCK_TOKENS : len(keys) * BLOCK_TOKENS]
            staged[:, position].copy_(torch.unflatten(new, 1, (-1, BLOCK_TOKENS)).transpose(0, 1))
        put = self.store.put(
            keys[held:], buffers, parent=keys[held - 1] if held else None, shed=True
        )
        put.add_done_callback(lambda _: self._spare.append(region))

    def _stage(self, count: int) -> tuple[memoryview, torch.Tensor, list[memoryview]]:
        """Memory for `count` blocks: whole, as a tensor, and as the store's buffers."""
        size = self.store.block_size
        try:
            region = self._spare.pop()
        except IndexError:
            region = memoryview(b"")
        if len(region) < count * size:
            region = directio.allocate(count * size)
        tensor = torch.frombuffer(region[: count * size], dtype=self._dtype).view(-1, *self._shape)
        return region, tensor, [region[n * size : (n + 1) * size] for n in range(count)]


def bytes_per_token(cache: DynamicCache) -> int:
    return sum(part[0, :, 0].nbytes for part in _parts(cache))


def _parts(cache: DynamicCache) -> list[torch.Tensor]:
    if odd := {type(layer).__name__ for layer in cache.layers if type(layer) is not DynamicLayer}:
        raise BadInput(
            f"This model's cache has {', '.join(sorted(odd))} layers. "
            "Only full attention in every layer can be restored."
        )
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]
