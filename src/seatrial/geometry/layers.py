"""Works out what each layer caches, and refuses a config that it cannot account for in full."""

import re
from collections import Counter

from seatrial.errors import BadInput
from seatrial.geometry.config import Config
from seatrial.geometry.layout import DTYPE_BYTES, Dtype, Layout

_MAX_LAYERS = 10_000
_FULL, _SLIDING, _CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
_LINEAR = "linear_attention"
_SPELLINGS = {
    **dict.fromkeys([_FULL, "attention", "*", "indexed_attention"], _FULL),
    **dict.fromkeys([_LINEAR, "mamba", "M"], _LINEAR),
    **dict.fromkeys(["mlp", "moe", "-", "E"], ""),
    _SLIDING: _SLIDING,
    _CHUNKED: _CHUNKED,
}
# A key like these that nothing below has read may change the cache in a way that we do not know.
_SHAPES_THE_CACHE = re.compile(
    r"(^|_)(kv|swa|ssm|mamba|conv|conv1d|hybrid|linear|loops?|recurrent|cross|cla|mla|rwkv|ut)(_|$)"
    r"|key_value|window|sliding|^index|compress_|head_(dim|size)|_per_head|multi_query|per_layer_c"
    r"|(attn|attention)_(config|types?|layers?|groups|chunk|interval|idxs|k_eq_v|heads_per)"
    r"|(local|global|sparse)_att|block_(configs|types?)|query_groups|state_size|encoder_decoder"
)
_HARMLESS = re.compile(r"^mtp_|^max_window_layers$|_(bias|act|scale|eps)$|^mla_(scale|use)_")
_RECURRENT = re.compile(r"^(linear|mamba|ssm)_|mamba_kernels")
# Families whose keys look like a plain decoder's, though their cache is not.
_DISGUISED = {"bert", "roberta", "xlm-roberta", "electra", "mpnet", "modernbert"}


def layout(config: Config) -> Layout:
    if config.family in _DISGUISED or config.get("is_encoder_decoder"):
        raise _unknown(f'"{config.family:.40}" is not a plain decoder')
    dtype = _dtype(config, "dtype", "torch_dtype") or "bfloat16"
    kinds, window = _kinds(config)
    shared = config.number("num_kv_shared_layers", default=0)  # The last layers reuse others' KV.
    layers = Counter(filter(None, kinds[: max(0, len(kinds) - shared)]))
    if not layers.keys() - {_LINEAR}:
        raise _unknown("no layer has attention")
    latent = config.number("kv_lora_rank", default=0)
    kv_heads, head_values = _heads(config)
    if latent:
        kv_heads, head_values = 1, latent + config.number("qk_rope_head_dim")
    found = Layout(
        dtype=dtype,
        layers=dict(layers),
        latent=bool(latent),
        kv_heads=kv_heads,
        head_values=head_values,
        window=window,
        index_bytes=_index_bytes(config, head_values),
        state_bytes=_state_bytes(config, dtype) if layers[_LINEAR] else 0,
        fp8_scales=bool(re.search(r"kv_cache_\w+': [{']", str(config.get("quantization_config")))),
    )
    for key in config.unread():
        known = _HARMLESS.search(key) or (found.state_bytes and _RECURRENT.search(key))
        if _SHAPES_THE_CACHE.search(key.lower()) and not known:
            raise _unknown(f'"{key:.40}" may change what is cached')
    return found


def _unknown(cause: str) -> BadInput:
    return BadInput(f"{cause}, and Seatrial will not guess the size of such a cache")


def _dtype(config: Config, *names: str) -> Dtype | None:
    dtype: Dtype | None = config.get(*names)
    if dtype and dtype not in DTYPE_BYTES:
        raise BadInput(f'dtype "{dtype!s:.40}" is not one of {", ".join(DTYPE_BYTES)}')
    return dtype


def _kinds(config: Config) -> tuple[list[str], int]:
    """Each layer's kind, and the window of those that have one."""
    listed = config.get("layer_types", "layers_block_type", "hybrid_override_pattern")
    count = config.number("num_hidden_layers", "n_layer", default=len(listed) if listed else None)
    if count > _MAX_LAYERS or (listed and len(listed) != count):
        raise BadInput(f"{count:,} layers is too many, or not as many as the kinds listed")
    if strange := set(listed or []) - _SPELLINGS.keys():
        raise _unknown(f'some layers are "{min(map(str, strange)):.40}"')

    switch = config.get("use_sliding_window")
    sliding = switch is not False and (switch or not config.family.startswith("qwen"))
    window = config.number("sliding_window", default=0) * bool(sliding)
    chunk = config.number("attention_chunk_size", default=0)
    implied = _implied_kinds(config, count, window, chunk, bool(listed))
    kinds = [_SPELLINGS[it] for it in listed] if listed else implied
    if _CHUNKED in kinds:
        window = 0 if _SLIDING in kinds else chunk
    if not {_SLIDING, _CHUNKED} & set(kinds):
        return kinds, 0
    if not window:
        raise _unknown("some layers have a window, but no one size is given for it")
    if window >= config.number("max_position_embeddings", default=window + 1):
        return [_FULL if it in (_SLIDING, _CHUNKED) else it for it in kinds], 0
    return kinds, window


def _implied_kinds(config: Config, count: int, window: int, chunk: int, listed: bool) -> list[str]:
    periods = {
        _LINEAR: config.get("full_attention_interval"),
        _SLIDING: config.get("_sliding_window_pattern", "sliding_window_pattern"),
        _CHUNKED: chunk and config.get("no_rope_layer_interval"),
    }
    if listed:
        return []
    if chunk and (ropes := config.get("no_rope_layers")):
        return [_CHUNKED if it else _FULL for it in ropes[:count]]
    for kind, period in periods.items():
        if type(period) is int and period > 0 and (window or kind != _SLIDING):
            return [kind if (n + 1) % period else _FULL for n in range(count)]
    if not (window or chunk):
        return [_FULL] * count
    if config.family in ("qwen2", "qwen3"):
        first = config.number("max_window_layers", default=28)
        return [_SLIDING if n >= first else _FULL for n in range(count)]
    if window and config.family in ("mistral", "mixtral", "phi3", "phimoe", "starcoder2"):
        return [_SLIDING] * count
    if not chunk and window >= config.number("max_position_embeddings", default=window + 1):
        return [_FULL] * count
    raise _unknown('there is a window, but no "layer_types" to say which layers have it')


def _heads(config: Config) -> tuple[int, int]:
    heads = config.number("num_attention_heads", "n_head")
    kv_heads = config.number("num_key_value_heads", default=heads)
    if config.get("kv_lora_rank"):
        config.get("head_dim", "qk_head_dim", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
        return kv_heads, 0
    key = config.number("head_dim", default=0)
    if not key:
        key, rest = divmod(config.number("hidden_size", "n_embd"), heads)
        if rest:
            raise _unknown('"head_dim" is missing, and the heads do not divide "hidden_size"')
    return kv_heads, key + config.number("v_head_dim", default=key)


def _index_bytes(config: Config, head_values: int) -> int:
    """DeepSeek V3.2's indexer keeps an FP8 key for each token, with a scale for each 128."""
    if not config.get("kv_lora_rank") or head_values != 576:
        return 0
    config.get("index_topk", "index_n_heads")
    width = config.number("index_head_dim", default=0)
    return width + width // 128 * 4


def _state_bytes(config: Config, dtype: Dtype) -> int:
    """A matrix for each head, and the inputs that a short convolution still needs."""
    number = config.number
    if config.get("linear_num_value_heads"):  # Gated DeltaNet.
        key, groups = number("linear_key_head_dim"), number("linear_num_key_heads")
        values = number("linear_num_value_heads") * number("linear_value_head_dim")
        kernel = number("linear_conv_kernel_dim")
    elif config.get("mamba_num_heads", "mamba_n_heads"):  # Mamba-2.
        key, groups = (
            number("ssm_state_size", "mamba_d_state"),
            number("n_groups", "mamba_n_groups"),
        )
        values = number("mamba_num_heads", "mamba_n_heads") * number(
            "mamba_head_dim", "mamba_d_head"
        )
        kernel = number("conv_kernel", "mamba_d_conv")
    else:
        raise _unknown(f"the {_LINEAR} layers are neither Gated DeltaNet nor Mamba-2")
    usual = "float32" if config.family == "nemotron_h" else dtype
    kept = _dtype(config, "mamba_ssm_dtype", "mamba_ssm_cache_dtype") or usual
    inputs = (values + 2 * groups * key) * (kernel - 1)
    return values * key * DTYPE_BYTES[kept] + inputs * DTYPE_BYTES[dtype]
