"""Which set-ups can be restored, and what their KV depends on."""

import json
import os
from collections.abc import Iterator
from typing import Any

import torch
import vllm
from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends
from vllm.platforms import current_platform

from seatrial.errors import BadInput
from seatrial.kv.adapters.identity import fingerprint, loader
from seatrial.kv.keys import scope_key

_WHOLE_PREFIX = {"FullAttentionSpec", "MLAAttentionSpec", "AttentionSpec", "FullAttentionManager"}
_PARTIAL = "sliding_window", "attention_chunk_size", "non_causal"
_MODEL_SETTINGS = ["dtype", "quantization", "quantization_config", "model_impl", "runner_type"]
_MODEL_SETTINGS += ["code_revision", "model_class_overrides"]
_MODEL_SETTINGS += ["max_model_len", "multimodal_config"]  # Some RoPE scales by the first.


def check(config: Any, caches: Any) -> None:
    if faults := list(dict.fromkeys(_faults(config, caches))):
        raise BadInput(f"Seatrial's KV connector cannot serve this set-up. {' '.join(faults)}")


def _faults(config: Any, caches: Any) -> Iterator[str]:
    transfer = config.kv_transfer_config
    cache, parallel = config.cache_config, config.parallel_config
    if transfer.kv_load_failure_policy != "recompute":
        yield 'A bad block would fail its request: set "kv_load_failure_policy" to "recompute".'
    if transfer.kv_role != "kv_both":
        yield 'It both saves and loads: set "kv_role" to "kv_both".'
    if not cache.enable_prefix_caching:
        yield "Prefix caching is off, by a flag or because the model does not allow it."
    if not cache.prefix_caching_hash_algo.startswith("sha256"):
        yield "Tenants could make keys collide: set --prefix-caching-hash-algo to sha256."
    if parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1:
        yield "Context parallelism splits a block's tokens between ranks."
    if parallel.distributed_executor_backend == "external_launcher":
        yield "With an external launcher each rank schedules alone, and loads would part them."
    if config.weight_transfer_config:
        yield "With --weight-transfer-config, the weights change under their stored KV."
    if len(caches.kv_cache_groups) != 1:
        yield f"The model has {len(caches.kv_cache_groups)} kinds of cache, not one."
    for group in caches.kv_cache_groups:
        layers = list(specs(group).values())
        kinds = {type(layer).__name__ for layer in layers}
        if manager := getattr(group, "manager_cls", None):  # Later releases keep the kind here.
            kinds.add(manager.__name__)
        odd = {name for name in _PARTIAL for layer in layers if getattr(layer, name, None)}
        if config.model_config.get_sliding_window():
            odd.add("sliding_window")
        if odd := odd | (kinds - _WHOLE_PREFIX):
            yield f"The model has {', '.join(sorted(odd))}, and only full attention is restored."


def specs(group: Any) -> dict[str, Any]:
    """By layer. vLLM 0.32 keeps one for the group, unless its layers differ."""
    shared = getattr(group, "kv_cache_spec", group)
    return getattr(shared, "kv_cache_specs", None) or dict.fromkeys(group.layer_names, shared)


def scope(config: Any, pages: dict[str, torch.Tensor]) -> bytes:
    """All that a worker's KV depends on, besides what vLLM's own block hashes cover."""
    model, parallel, draft = config.model_config, config.parallel_config, config.speculative_config
    cache, drafter = config.cache_config, draft and draft.draft_model_config
    return scope_key(
        vllm.__version__,
        _weights(model),
        _weights(drafter) if drafter else None,
        draft and f"{draft.method} {config.num_prefill_lookahead_tokens}",
        loader(model.model, config.load_config.load_format),
        *(repr(getattr(model, name)) for name in _MODEL_SETTINGS),
        repr((cache.cache_dtype, cache.kv_cache_dtype_skip_layers, cache.kv_cache_layout)),
        repr((config.attention_config, config.lora_config)),
        parallel.tensor_parallel_size,
        parallel.pipeline_parallel_size,
        parallel.rank % parallel.world_size,
        # A block is opaque bytes, which each kernel packs in its own way.
        *sorted(backend.full_cls_name() for backend in get_current_attn_backends(config)),
        *(f"{name} {page.shape[1:]}" for name, page in pages.items()),
        *sorted(f"{k}={v}" for k, v in os.environ.items() if "KV_CACHE_LAYOUT" in k),
        _processor(),
    )


def _weights(model: Any) -> str:
    revision = getattr(model.revision, "resolved", model.revision)
    shape = model.hf_config.to_dict() | {"_name_or_path": ""}  # With --hf-overrides applied.
    files = fingerprint(model.model_weights or model.model, revision)
    return files + json.dumps(shape, sort_keys=True, default=str)


def _processor() -> str:
    if not current_platform.is_cpu():
        return f"{current_platform.device_name} {current_platform.get_device_capability()}"
    return str(sorted(name for name, has in torch.cpu.get_capabilities().items() if has is True))
