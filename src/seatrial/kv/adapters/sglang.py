"""A HiCache storage back end, for SGLang's `dynamic` loader."""

import secrets
from collections.abc import Sequence
from typing import Any

import sglang
import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorage
from sglang.srt.runtime_context import get_lora, get_model, get_parallel, get_serving, get_spec

from seatrial.errors import BadInput
from seatrial.kv import Store, adapters
from seatrial.kv.adapters.device import Mover
from seatrial.kv.adapters.identity import fingerprint, loader
from seatrial.kv.keys import scope_key

_POOLS = "MHATokenToKVPoolHost", "MLATokenToKVPoolHost"


class SeatrialStorage(HiCacheStorage):  # type: ignore[misc]
    """SGLang's keys cover the tokens, adapter and salt. Ours add the weights, layout and rank."""

    def __init__(self, config: Any, _: Any = None) -> None:
        self._config = config
        self._tiers = adapters.tiers((config.extra_config or {}).get("tiers"))
        if config.should_split_heads:
            raise BadInput('Seatrial stores each rank\'s pages whole. Leave out "tp_lcm_size".')
        if config.dcp_size > 1:
            raise BadInput("Seatrial cannot restore pages that decode context parallelism splits.")
        if config.unified_suffixes or config.unified_pool_plans:
            raise BadInput("Seatrial has keys of its own. Leave out --hicache-storage-key-scheme.")

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        self.mem_pool_host = pool = mem_pool_host
        if type(pool).__name__ not in _POOLS:
            raise BadInput(f"Seatrial restores only full attention, not a {type(pool).__name__}.")
        self._scope = _scope(self._config, pool)
        parallel = get_parallel()
        ranks = max(1, parallel.tp_size * parallel.pp_size // parallel.nnodes)
        self.store = Store(self._tiers, block_size=pool.get_data_page(0).nbytes, ranks=ranks)
        self._mover = Mover(self.store, torch.device("cpu"))

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        if host_pool is not self.mem_pool_host:
            raise BadInput(
                f'Seatrial restores only full attention, and this model has a "{host_pool_name}" '
                "cache too."
            )

    def batch_exists(self, keys: list[str], extra_info: Any = None) -> int:
        return self.store.lookup(self._keys(keys))

    def batch_get_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: Any = None
    ) -> list[bool]:
        pool = self.mem_pool_host
        starts = host_indices[:: pool.page_size].tolist()

        def place(pages: slice, rows: torch.Tensor) -> None:
            for start, row in zip(starts[pages], rows, strict=True):
                pool.set_from_flat_data_page(start, row.view(pool.dtype))

        count = self._mover.load(self._keys(keys), place).result()
        return [n < count for n in range(len(keys))]

    def batch_set_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: Any = None
    ) -> list[bool]:
        """Waits, on SGLang's backup thread, since the pages may be reused once this returns."""
        pool = self.mem_pool_host
        starts = host_indices[:: pool.page_size].tolist()

        def take(pages: slice, rows: torch.Tensor) -> None:
            for start, row in zip(starts[pages], rows, strict=True):
                page = pool.get_data_page(start, flat=False)
                row.view(page.dtype).view(page.shape).copy_(page)

        before = (
            self._keys(extra_info.prefix_keys[-1:]) if extra_info and extra_info.prefix_keys else []
        )
        count = self._mover.save(self._keys(keys), take, *before).result()
        return [n < count for n in range(len(keys))]

    # Without "interface_v1", SGLang copies through flat pages of its own.

    def batch_get(
        self, keys: list[str], target_locations: Any = None, target_sizes: Any = None
    ) -> list[torch.Tensor | None]:
        count = self.store.get(self._keys(keys), _bytes(target_locations)).result()
        return [page if n < count else None for n, page in enumerate(target_locations)]

    def batch_set(
        self,
        keys: list[str],
        values: Any = None,
        target_locations: Any = None,
        target_sizes: Any = None,
    ) -> bool:
        self.store.put(self._keys(keys), _bytes(values)).result()
        return self.batch_exists(keys) == len(keys)

    def exists(self, key: str) -> bool:
        return bool(self.batch_exists([key]))

    def get(
        self, key: str, target_location: Any = None, target_sizes: Any = None
    ) -> torch.Tensor | None:
        return self.batch_get([key], [target_location])[0]

    def set(
        self, key: str, value: Any = None, target_location: Any = None, target_sizes: Any = None
    ) -> bool:
        return self.batch_set([key], [value])

    def clear(self) -> None:
        """Stored pages may be another engine's too, so they stay. This one stops finding them."""
        self._scope = secrets.token_bytes(32)

    def close(self) -> None:
        if hasattr(self, "_mover"):  # SGLang also closes a back end that it failed to attach.
            self._mover.close()

    def _keys(self, keys: Sequence[str]) -> list[bytes]:
        # Both change when weights are updated in a running server.
        weights = scope_key(get_model().model_path, get_serving().weight_version)
        return [self._scope + weights + key.encode() for key in keys]


def _bytes(pages: Sequence[torch.Tensor]) -> list[memoryview]:
    return [page.view(torch.uint8).numpy().data for page in pages]


def _scope(config: Any, pool: Any) -> bytes:
    model, spec = get_model(), get_spec()
    draft = spec.speculative_draft_model_path
    return scope_key(
        sglang.__version__,
        fingerprint(model.model_path, model.revision),
        draft and fingerprint(draft, spec.speculative_draft_model_revision),
        loader(model.model_path, model.load_format),
        *(
            fingerprint(it.lora_path, None, "adapter_config.json")
            for it in get_lora().lora_paths or ()
        ),
        config.model_name,  # SGLang adds the KV's dtype and page format to it.
        model.dtype,
        model.quantization,
        model.quantization_param_path and fingerprint(model.quantization_param_path),
        model.kv_cache_dtype,
        model.json_model_override_args,
        model.context_length,
        f"{pool.layout} {pool.dtype} {pool.page_size} {pool.get_data_page(0, flat=False).shape}",
        # Latent attention is the same on every rank, and only the first saves it.
        None if config.is_rank_replicated else f"{config.tp_rank}/{config.tp_size}",
        f"{config.pp_rank}/{config.pp_size} {pool.start_layer}-{pool.end_layer}",
        f"{config.attn_cp_rank}/{config.attn_cp_size}",
    )
