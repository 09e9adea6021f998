"""The shape of a KV cache, and the bytes that follow from it."""

from dataclasses import dataclass
from typing import Literal

from seatrial.errors import BadInput

Dtype = Literal["float32", "float16", "bfloat16", "fp8"]
DTYPE_BYTES: dict[Dtype, int] = {"float32": 4, "float16": 2, "bfloat16": 2, "fp8": 1}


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
class Layout:
    dtype: Dtype
    layers: dict[str, int]
    """How many layers of each kind have a cache of their own."""
    latent: bool
    kv_heads: int
    head_values: int
    """Numbers that one head of one layer keeps for a token, K and V together."""
    window: int = 0
    index_bytes: int = 0
    """The keys of a sparse-attention indexer, for one token in one layer."""
    state_bytes: int = 0
    """Of one recurrent layer."""
    fp8_scales: bool = False
    """The checkpoint was calibrated for FP8 KV."""

    def copies(self, ranks: int) -> int:
        """A head is never split, so with more ranks than heads each is held several times."""
        if max(ranks, self.kv_heads) % min(ranks, self.kv_heads):
            raise BadInput(
                f"{self.kv_heads} KV heads cannot be spread over {ranks} ranks. "
                "One number must divide the other."
            )
        return max(1, ranks // self.kv_heads)

    def footprint(self, dtype: Dtype | None = None, ranks: int = 1) -> Footprint:
        """Over all tensor-parallel ranks."""
        layer = self.kv_heads * self.head_values * DTYPE_BYTES[dtype or self.dtype]
        if self.index_bytes and dtype == "fp8":
            layer = 656  # DeepSeek's sparse format: 512 in FP8, four scales, and 64 in 16 bits.
        layer = (layer + self.index_bytes) * self.copies(ranks)
        count = self.layers.get
        return Footprint(
            per_token=layer * count("full_attention", 0),
            per_window_token=layer
            * (count("sliding_attention", 0) + count("chunked_attention", 0)),
            window=self.window,
            state=self.state_bytes * count("linear_attention", 0),
        )
