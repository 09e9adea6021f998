"""The shape of a KV cache, and the bytes that follow from it."""

from dataclasses import dataclass
from typing import Literal

from seatrial.errors import BadInput

Dtype = Literal["float32", "float16", "bfloat16", "fp8"]
DTYPE_BYTES: dict[Dtype, int] = {"float32": 4, "float16": 2, "bfloat16": 2, "fp8": 1}
FULL, SLIDING, CHUNKED, LINEAR = "full", "sliding", "chunked", "linear"
SPARSE_VALUES = 576
_SPARSE_FP8_BYTES = 656  # DeepSeek's format for those: 512 in FP8, four scales, 64 in 16 bits.


@dataclass(frozen=True)
class Footprint:
    """The bytes that it takes to resume a conversation."""

    per_token: int
    """In the layers that keep every token."""
    per_window_token: int = 0
    """In the layers that keep only a window of them."""
    window: int = 0
    state: int = 0
    """Recurrent state, whatever the length."""


@dataclass(frozen=True)
class Heads:
    count: int
    values: int
    """Numbers that each keeps for a token, K and V together."""

    def held_by(self, ranks: int) -> int:
        """A head is never split, so with more ranks than heads each is held several times."""
        if max(ranks, self.count) % min(ranks, self.count):
            raise BadInput(
                f"{self.count} KV heads cannot be spread over {ranks} ranks. "
                "One number must divide the other."
            )
        return max(ranks, self.count)


@dataclass(frozen=True)
class Layout:
    dtype: Dtype
    layers: dict[str, int]
    """How many layers of each kind have a cache of their own."""
    heads: dict[str, Heads]
    """Of each kind but the linear."""
    latent: bool
    window: int
    index_bytes: int
    """The keys of sparse attention's indexers, for one token."""
    state_bytes: int
    quantised_kv: bool
    """The checkpoint names a scheme for it, which an engine may or may not take up."""

    def footprint(self, dtype: Dtype | None = None, ranks: int = 1) -> Footprint:
        """Over all tensor-parallel ranks."""
        sizes = {}
        for kind, heads in self.heads.items():
            head = heads.values * DTYPE_BYTES[dtype or self.dtype]
            if self.index_bytes and dtype == "fp8":
                head = _SPARSE_FP8_BYTES
            sizes[kind] = self.layers[kind] * heads.held_by(ranks) * head
        full = sizes.pop(FULL, 0) + self.index_bytes * ranks
        return Footprint(full, sum(sizes.values()), self.window, self.state_bytes)
