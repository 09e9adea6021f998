"""What a model's config.json says of its KV cache and its arithmetic."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seatrial.errors import BadInput
from seatrial.geometry import layers
from seatrial.geometry.config import Config, opened
from seatrial.geometry.layout import DTYPE_BYTES, FULL, Dtype, Footprint, Layout

__all__ = ["DTYPE_BYTES", "Dtype", "Footprint", "Geometry", "Layout", "read", "read_layout"]


@dataclass(frozen=True)
class Geometry:
    """A model in which every token costs the same bytes."""

    layout: Layout
    active_parameters: int
    """Weights that one token passes through."""
    attention_width: int
    """Multiply-adds for one token to attend to one other, over all layers."""
    max_length: int

    @property
    def dtype(self) -> Dtype:
        return self.layout.dtype

    def kv_bytes_per_token(self, dtype: Dtype | None = None) -> int:
        return self.layout.footprint(dtype).per_token

    def prefill_flops(self, tokens: Any) -> Any:
        """Of one length, or of an array of them."""
        return 2 * self.active_parameters * tokens + self.attention_width * tokens**2


def read_layout(path: Path) -> Layout:
    with opened(path) as config:
        return layers.layout(config)


def read(path: Path) -> Geometry:
    """For callers that multiply tokens by one size, so it refuses windows and recurrent state."""
    with opened(path) as config:
        layout = layers.layout(config)
        if uneven := layout.layers.keys() - {FULL}:
            raise BadInput(
                f"not every layer caches every token (some are {min(uneven)}), "
                "so no one size holds for each token"
            )
        return _geometry(config, layout)


def _geometry(config: Config, layout: Layout) -> Geometry:
    number, kv = config.number, layout.heads[FULL]
    count, hidden = layout.layers[FULL], number("hidden_size")
    heads, cached = number("num_attention_heads"), kv.count * kv.values
    if layout.latent:
        plain, latent = number("qk_nope_head_dim"), number("kv_lora_rank")
        key, value = plain + number("qk_rope_head_dim"), number("v_head_dim")
        rank = number("q_lora_rank", default=0)
        query = rank * (hidden + heads * key) if rank else hidden * heads * key
        attention = query + hidden * cached + heads * (latent * (plain + value) + hidden * value)
        width = key + value
    else:
        width = kv.values
        attention = hidden * (heads * width + cached)

    dense = number("intermediate_size")
    experts = number("num_experts_per_tok", default=0) + number("n_shared_experts", default=0)
    sparse = experts * number("moe_intermediate_size", default=dense) if experts else dense
    dense_layers = number("first_k_dense_replace", default=0)
    feed_forward = 3 * hidden * (dense_layers * dense + (count - dense_layers) * sparse)
    return Geometry(
        layout=layout,
        active_parameters=count * attention + feed_forward + hidden * number("vocab_size"),
        attention_width=count * heads * width,
        max_length=number("max_position_embeddings"),
    )
