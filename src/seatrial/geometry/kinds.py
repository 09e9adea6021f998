"""Which layers keep every token, which a window, and which a recurrent state."""

from seatrial.errors import BadInput
from seatrial.geometry.config import Config, unknown
from seatrial.geometry.layout import CHUNKED, FULL, LINEAR, SLIDING

_MAX_LAYERS = 10_000
_SPELLINGS = {
    **dict.fromkeys(["full_attention", "attention", "*"], FULL),
    **dict.fromkeys(["indexed_attention", "deepseek_sparse_attention"], FULL),
    **dict.fromkeys(["linear_attention", "mamba", "M"], LINEAR),
    **dict.fromkeys(["mlp", "moe", "-", "E"], ""),
    "sliding_attention": SLIDING,
    "chunked_attention": CHUNKED,
}
_ALL_SLIDING = {"ministral", "mistral", "mixtral", "phi3", "phimoe", "starcoder2"}
# Families that mix kinds of layer often change the heads too, and some with no key to show it.
# These were compared with their code.
_CHECKED = _ALL_SLIDING | {
    *("afmoe", "cohere2", "cwm", "exaone4", "exaone_moe", "gpt_oss", "llama4", "olmo3"),
    *("gemma2", "gemma3", "gemma3n", "gemma4", "gemma4_unified", "vaultgemma", "qwen2", "qwen3"),
    *("granite_swa", "granitemoe_swa", "granitemoehybrid", "kimi_linear", "nemotron_h"),
    *("olmo_hybrid", "qwen3_5", "qwen3_5_moe", "qwen3_next"),
}


def kinds(config: Config) -> tuple[list[str], int]:
    """Each layer's kind, or "" if it caches nothing, and the window of those that have one."""
    listed = config.get("layer_types", "layers_block_type", "hybrid_override_pattern") or []
    count = config.number("num_hidden_layers", "n_layer", default=len(listed) or None)
    if count > _MAX_LAYERS:
        raise BadInput(f"{count:,} layers is over the limit of {_MAX_LAYERS:,}")
    if strange := set(listed) - _SPELLINGS.keys():
        raise unknown(f'some layers are "{min(map(str, strange)):.40}"')
    if listed and len(listed) != count:
        raise BadInput(f"there are {count} layers, and a list of {len(listed)} kinds")
    if set(config.get("attn_type_list") or []) - {1}:  # MiniMax marks full attention with 1.
        raise unknown('"attn_type_list" has linear layers')

    switch = config.get("use_sliding_window")
    sliding = switch or (switch is None and not config.family.startswith("qwen"))
    window = config.number("sliding_window", default=0) if sliding else 0
    chunk = config.number("attention_chunk_size", default=0)
    longest = config.number("max_position_embeddings", default=0)
    config.allow("sliding_window")
    if listed:
        config.allow("_sliding_window_pattern", "sliding_window_pattern", "full_attention_interval")
        config.allow("global_attn_every_n_layers")
        found = [_SPELLINGS[it] for it in listed]
    else:
        found = _implied(config, count, 0 if 0 < longest <= window else window, chunk)
    if mixed := set(found) - {FULL, ""}:
        if config.family and config.family not in _CHECKED:
            raise unknown(f'"{config.family:.40}" has {min(mixed)} layers that were never checked')
        sizes = {{SLIDING: window, CHUNKED: chunk}[it] for it in mixed - {LINEAR}}
        if 0 in sizes or len(sizes) > 1:
            raise unknown("some layers have a window, but no one size is given for it")
        return found, max(sizes, default=0)
    return found, 0


def _implied(config: Config, count: int, window: int, chunk: int) -> list[str]:
    numbers = range(1, count + 1)
    if linear := config.get("linear_attn_config"):
        return [LINEAR if n in (linear.get("kda_layers") or numbers) else FULL for n in numbers]
    if chunk and (ropes := config.get("no_rope_layers")):
        return [CHUNKED if it else FULL for it in ropes[:count]]
    pattern = config.get("_sliding_window_pattern", "sliding_window_pattern")
    periods = {
        LINEAR: config.number("full_attention_interval", default=0),
        SLIDING: window and pattern,
        CHUNKED: chunk and config.get("no_rope_layer_interval"),
    }
    for kind, period in periods.items():
        if type(period) is int and period > 0:
            return [kind if n % period else FULL for n in numbers]
    if not (window or chunk):
        return [FULL] * count
    if window and config.family in ("qwen2", "qwen3"):
        first = config.number("max_window_layers", default=28, least=0)
        return [SLIDING if n > first else FULL for n in numbers]
    if window and config.family in _ALL_SLIDING:
        return [SLIDING] * count
    raise unknown('there is a window, but no "layer_types" to say which layers have it')
