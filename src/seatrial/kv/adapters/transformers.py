"""Saves and restores the prefix of a Transformers `DynamicCache`."""

import json
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Self

import torch
import transformers
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer
from xxhash import xxh3_128

from seatrial.errors import BadInput
from seatrial.kv import Store, adapters, prefix_keys
from seatrial.kv.adapters.device import Mover

BLOCK_TOKENS = 16
_MEDIA = [f"{kind}_token_{end}" for kind in ("image", "video", "audio") for end in ("id", "index")]


class PrefixCache:
    """For one sequence at a time. A block is laid out [layer, key or value, head, token, dim].

    Keys cover the weights as they are now. If they change, or an adapter is switched, make
    another or give a `salt`.
    """

    def __init__(self, model: PreTrainedModel, tiers: Iterable[str] | str | None = None) -> None:
        config = model.config.get_text_config()
        rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        if rope in ("dynamic", "longrope"):
            raise BadInput(f"With {rope} RoPE, a prefix's KV depends on what follows it.")
        parts = _parts(sample(model))
        if len({(part.shape, part.dtype, part.device) for part in parts}) != 1:
            raise BadInput(
                "This model's KV cache differs in shape or device between layers, or K and V."
            )
        _, heads, _, width = parts[0].shape
        self._shape = (len(parts), heads, BLOCK_TOKENS, width)
        self._dtype, self._device = parts[0].dtype, parts[0].device
        self._scope = _identity(model), str(self._dtype), str(self._shape)
        self._media = {getattr(model.config, name, None) for name in _MEDIA}
        self.bytes_per_token = len(parts) * heads * width * self._dtype.itemsize
        self.store = Store(adapters.tiers(tiers), block_size=BLOCK_TOKENS * self.bytes_per_token)
        self._mover = Mover(self.store, self._device)

    def restore(self, tokens: Sequence[int], salt: str | None = None) -> DynamicCache:
        """The longest stored prefix. The last token is always left, to compute logits from."""
        keys = self._keys(tokens, salt)
        held, (parts, heads, _, width) = self.store.lookup(keys), self._shape
        shape = parts, heads, held, BLOCK_TOKENS, width
        restored = torch.empty(shape, dtype=self._dtype, device=self._device)

        def place(blocks: slice, rows: torch.Tensor) -> None:
            restored[:, :, blocks] = self._blocks(rows).movedim(0, 2)

        cache = DynamicCache()
        if count := self._mover.load(keys[:held], place).result():
            prefix = restored.flatten(2, 3)[:, :, : min(count * BLOCK_TOKENS, len(tokens) - 1)]
            for layer in range(parts // 2):
                cache.update(prefix[None, 2 * layer], prefix[None, 2 * layer + 1], layer)
        return cache

    def save(self, tokens: Sequence[int], cache: DynamicCache, salt: str | None = None) -> None:
        """Copies the blocks that are new, and writes them in the background or sheds them."""
        keys = self._keys(tokens[: cache.get_seq_length()], salt)
        held, parts = self.store.lookup(keys), _parts(cache)
        if held == len(keys):
            return
        if len(parts[0]) != 1:
            raise BadInput(f"This cache holds {len(parts[0])} sequences. Save one at a time.")
        span = slice(held * BLOCK_TOKENS, len(keys) * BLOCK_TOKENS)
        new = torch.stack([part.detach()[0, :, span] for part in parts])

        def take(blocks: slice, rows: torch.Tensor) -> None:
            chosen = torch.unflatten(new, 2, (-1, BLOCK_TOKENS))[:, :, blocks]
            self._blocks(rows).copy_(chosen.movedim(2, 0))

        self._mover.save(keys[held:], take, keys[held - 1] if held else None)

    def wait(self) -> None:
        """Returns when every earlier save has been handed to the store."""
        self._mover.wait()

    def close(self) -> None:
        self._mover.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keys(self, tokens: Sequence[int], salt: str | None) -> list[bytes]:
        """They stop at an image or a sound, since every one has the same tokens."""
        text = list(takewhile(lambda token: int(token) not in self._media, tokens))
        return prefix_keys(text, BLOCK_TOKENS, *self._scope, salt)

    def _blocks(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.unflatten(rows.view(self._dtype), 1, self._shape)


def sample(model: PreTrainedModel) -> DynamicCache:
    """The model's cache after two tokens."""
    cache = DynamicCache(config=model.config)
    with torch.no_grad():
        model(torch.zeros(1, 2, dtype=torch.long, device=model.device), cache=cache, use_cache=True)
    if cache.get_seq_length() != 2:
        raise BadInput("The model did not fill its cache. Install transformers 5.27 or later.")
    return cache


def _parts(cache: DynamicCache) -> list[torch.Tensor]:
    if odd := {type(layer).__name__ for layer in cache.layers if type(layer) is not DynamicLayer}:
        raise BadInput(
            f"This model's cache has {', '.join(sorted(odd))} layers. "
            "Only full attention in every layer can be restored."
        )
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]


def _identity(model: PreTrainedModel) -> str:
    """Every weight is at hand, so all are hashed: where they came from does not matter."""
    config = model.config.to_dict() | {"_name_or_path": "", "version": transformers.__version__}
    digest = xxh3_128(json.dumps(config, sort_keys=True, default=str).encode())
    for name, tensor in model.state_dict().items():
        if tensor.is_meta:
            raise BadInput(f"{name} is offloaded, so the model cannot be told from another.")
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).cpu().view(torch.uint8).numpy().data)
    return digest.hexdigest()
