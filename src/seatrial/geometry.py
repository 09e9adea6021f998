"""What a model's config.json says of its KV cache and its arithmetic."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from seatrial.errors import BadInput

Dtype = Literal["float32", "float16", "bfloat16", "fp8"]
DTYPE_BYTES: dict[Dtype, int] = {"float32": 4, "float16": 2, "bfloat16": 2, "fp8": 1}

_HYBRID_MARKS = ["full_attention_interval", "hybrid_override_pattern", "attn_layer_period"]


@dataclass(frozen=True)
class Geometry:
    dtype: Dtype
    kv_values: int
    """Numbers cached for each token, over all layers."""
    active_parameters: int
    """Weights that one token passes through."""
    attention_width: int
    """Multiply-adds for one token to attend to one other, over all layers."""
    max_length: int

    def kv_bytes_per_token(self, dtype: Dtype | None = None) -> int:
        return self.kv_values * DTYPE_BYTES[dtype or self.dtype]


def read(path: Path) -> Geometry:
    """Knows grouped-query and latent attention, dense or with experts, and refuses the rest."""
    try:
        outer = json.loads(path.read_bytes())
        return _geometry(outer | outer.get("text_config", {}))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "this is not a model's config"
        raise BadInput(f"{path}: {cause}.") from error


def _geometry(config: dict[str, Any]) -> Geometry:
    def number(*names: str, default: int | None = None) -> int:
        for name in names:
            if (value := config.get(name)) is not None:
                if type(value) is not int or value < (0 if default == 0 else 1):
                    raise BadInput(f'"{name}" must be a positive whole number, not {value!r}')
                return value
        if default is None:
            raise BadInput(f'"{names[0]}" is missing')
        return default

    _require_full_attention(config)
    layers, hidden = number("num_hidden_layers"), number("hidden_size")
    heads = number("num_attention_heads")
    if latent := number("kv_lora_rank", default=0):
        rope, plain = number("qk_rope_head_dim"), number("qk_nope_head_dim")
        key, value = plain + rope, number("v_head_dim")
        cached = latent + rope
        rank = number("q_lora_rank", default=0)
        query = rank * (hidden + heads * key) if rank else hidden * heads * key
        attention = query + hidden * cached + heads * (latent * (plain + value) + hidden * value)
    else:
        key = value = number("head_dim", default=hidden // heads)
        cached = 2 * number("num_key_value_heads", default=heads) * key
        attention = hidden * (2 * heads * key + cached)

    dense = number("intermediate_size")
    experts = number("num_experts_per_tok", default=0) + number("n_shared_experts", default=0)
    sparse = experts * number("moe_intermediate_size", default=dense) if experts else dense
    dense_layers = number("first_k_dense_replace", default=0)
    feed_forward = 3 * hidden * (dense_layers * dense + (layers - dense_layers) * sparse)

    dtype = config.get("dtype") or config.get("torch_dtype") or "bfloat16"
    if dtype not in DTYPE_BYTES:
        raise BadInput(f'dtype "{dtype}" is not one of {", ".join(DTYPE_BYTES)}')
    return Geometry(
        dtype=dtype,
        kv_values=layers * cached,
        active_parameters=layers * attention + feed_forward + hidden * number("vocab_size"),
        attention_width=layers * heads * (key + value),
        max_length=number("max_position_embeddings"),
    )


def _require_full_attention(config: dict[str, Any]) -> None:
    kinds = set(config.get("layer_types") or []) - {"full_attention"}
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        kinds.add("sliding_attention")
    kinds.update(mark for mark in _HYBRID_MARKS if config.get(mark))
    if kinds:
        raise BadInput(
            f"not every layer caches every token ({', '.join(sorted(kinds))}), "
            "and Seatrial will not guess the size of such a cache"
        )
