"""Works out what each layer caches, and refuses a config that it cannot account for in full."""

import re
from collections import Counter

from seatrial.errors import BadInput
from seatrial.geometry.config import Config, unknown
from seatrial.geometry.kinds import kinds
from seatrial.geometry.layout import DTYPE_BYTES, FULL, LINEAR, SPARSE_VALUES, Dtype, Heads, Layout

# A key like these that nothing has read may change the cache in a way that we do not know.
_SHAPES_THE_CACHE = re.compile(
    r"(^|_)(kv|swa|ssm|mamba|conv|conv1d|hybrid|loops?|recurrent|cross|cla|mla|rwkv|ut)(_|$)"
    r"|key_value|window|sliding|^index|^linear|compress_|head_(dim|size)|(dim|per)_head"
    r"|(attn|attention)_(config|types?|layers?|groups|chunk|interval|idxs|k_eq_v|heads_per|other)"
    r"|(local|global|sparse|linear)_att|block_(configs|types?)|query_groups|multi_query|state_size"
)
_HARMLESS = re.compile(r"^mtp_|^max_window_layers$|_(bias|act|scale|eps)$|^mla_(scale|use)_")
_RECURRENT = re.compile(r"^(linear|mamba|ssm)_|mamba_kernels")


def layout(config: Config) -> Layout:
    encoder = re.search("ForMaskedLM|Encoder", str(config.get("architectures")))
    if encoder or config.get("is_encoder_decoder") or config.get("type_vocab_size", "patch_size"):
        raise unknown("this model is an encoder, or has one")
    dtype = _dtype(config, "dtype", "torch_dtype") or "bfloat16"
    each, window = kinds(config)
    shared = config.number("num_kv_shared_layers", default=0)  # The last layers reuse others' KV.
    layers = Counter(filter(None, each[: max(0, len(each) - shared)]))
    if not layers.keys() - {LINEAR}:
        raise unknown("no layer has attention")
    heads = {kind: _heads(config, kind, each) for kind in layers if kind != LINEAR}
    found = Layout(
        dtype=dtype,
        layers=dict(layers),
        heads=heads,
        latent=bool(config.get("kv_lora_rank")),
        window=window,
        index_bytes=_index_bytes(config, len(each))
        if heads == {FULL: Heads(1, SPARSE_VALUES)}
        else 0,
        state_bytes=layers[LINEAR] and layers[LINEAR] * _state_bytes(config, dtype),
        quantised_kv=bool(
            re.search(r"kv_cache_\w+': [{']", str(config.get("quantization_config")))
        ),
    )
    for key in config.unread():
        known = _HARMLESS.search(key) or (found.state_bytes and _RECURRENT.search(key))
        if _SHAPES_THE_CACHE.search(key.lower()) and not known:
            raise unknown(f'"{key:.40}" may change what is cached')
    return found


def _dtype(config: Config, *names: str) -> Dtype | None:
    dtype: Dtype | None = config.get(*names)
    if dtype and dtype not in DTYPE_BYTES:
        raise BadInput(f'dtype "{dtype!s:.40}" is not one of {", ".join(DTYPE_BYTES)}')
    return dtype


def _heads(config: Config, kind: str, each: list[str]) -> Heads:
    """A config may set some layers apart, so long as those of one kind stay alike."""
    changes = {int(n): it for n, it in (config.get("per_layer_config") or {}).items()}
    own = [changes.get(n, {}) for n, it in enumerate(each) if it == kind]
    if any(it != own[0] for it in own) or own[0].keys() - {"head_dim", "num_key_value_heads"}:
        raise unknown(f'"per_layer_config" sets some {kind} layers apart')
    if config.family.startswith("gemma4") and kind == FULL and not changes:
        fewer = config.get("attention_k_eq_v") and config.get("num_global_key_value_heads")
        own[0] = {"head_dim": config.number("global_head_dim", default=512)}
        own[0] |= {"num_key_value_heads": fewer} if fewer else {}
    if config.family.startswith("gemma4"):  # Where V comes from K's weights, both are still cached.
        config.allow("attention_k_eq_v", "global_head_dim", "num_global_key_value_heads")

    number = config.changed(own[0]).number
    heads = number("num_attention_heads", "n_head")
    if latent := number("kv_lora_rank", default=0):
        config.allow("head_dim", "qk_head_dim", "qk_nope_head_dim", "v_head_dim")
        config.allow("num_key_value_heads")
        return Heads(1, latent + number("qk_rope_head_dim"))
    kv_heads = number("num_key_value_heads", default=None if config.abridged else heads)
    if not (key := number("head_dim", "attention_head_dim", default=0)):
        key, rest = divmod(number("hidden_size", "n_embd"), heads)
        if rest:
            raise unknown('"head_dim" is missing, and the heads do not divide "hidden_size"')
    return Heads(kv_heads, key + number("v_head_dim", default=key))


def _index_bytes(config: Config, layers: int) -> int:
    """An indexer of DeepSeek's kind keeps an FP8 key for each token, with a scale for each 128."""
    config.allow("index_topk", "index_n_heads", "indexer_rope_interleave")
    config.allow("index_share_for_mtp_iteration")
    if listed := config.get("indexer_types"):
        config.allow("index_topk_freq", "index_skip_topk_offset", "index_topk_pattern")
        layers = len(listed) - listed.count("shared")
    width = config.number("index_head_dim", default=0)
    return layers * (width + width // 128 * 4)


def _state_bytes(config: Config, dtype: Dtype) -> int:
    """One layer's matrix for each head, and the inputs that its short convolution still needs."""
    number = config.number
    if config.get("linear_num_value_heads"):  # Gated DeltaNet.
        key, groups = number("linear_key_head_dim"), number("linear_num_key_heads")
        values = number("linear_num_value_heads") * number("linear_value_head_dim")
        kernel = number("linear_conv_kernel_dim")
    elif config.family == "kimi_linear":
        number = config.changed(config.get("linear_attn_config") or {}).number
        key, groups = number("linear_head_dim", "head_dim"), number("linear_num_heads", "num_heads")
        values, kernel = key * groups, number("linear_conv_kernel_dim", "short_conv_kernel_size")
    elif config.get("mamba_num_heads", "mamba_n_heads"):  # Mamba-2.
        key, groups = (
            number("ssm_state_size", "mamba_d_state"),
            number("n_groups", "mamba_n_groups"),
        )
        values = number("mamba_num_heads", "mamba_n_heads")
        values *= number("mamba_head_dim", "mamba_d_head")
        kernel = number("conv_kernel", "mamba_d_conv")
    else:
        raise unknown("the linear layers are not Gated DeltaNet, Kimi's or Mamba-2")
    usual: Dtype = "float32" if config.family in ("nemotron_h", "kimi_linear") else dtype
    kept = _dtype(config, "mamba_ssm_dtype", "mamba_ssm_cache_dtype") or usual
    inputs = (values + 2 * groups * key) * (kernel - 1)
    return values * key * DTYPE_BYTES[kept] + inputs * DTYPE_BYTES[dtype]
