"""vLLM's interface. It makes one of these in the scheduler, and one in each worker."""

from typing import Any

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1

from seatrial.kv import adapters
from seatrial.kv.adapters.vllm import model, stats
from seatrial.kv.adapters.vllm.holdings import Holdings
from seatrial.kv.adapters.vllm.messages import Orders, Saved, Shard
from seatrial.kv.adapters.vllm.planner import Planner
from seatrial.kv.adapters.vllm.worker import Worker


class SeatrialConnector(KVConnectorBase_V1):  # type: ignore[misc]
    _worker: Worker
    _planner: Planner

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        model.check(vllm_config, kv_cache_config)
        self._tiers = adapters.tiers(self._kv_transfer_config.get_from_extra_config("tiers", None))
        parallel = vllm_config.parallel_config
        self._ranks = parallel.local_world_size * max(1, parallel.data_parallel_size_local)
        self._reporter: stats.Reporter | None = None
        self._saved: Saved | None = None

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def shutdown(self) -> None:
        if hasattr(self, "_worker"):
            self._worker.mover.close()
        if hasattr(self, "_planner"):
            self._planner.holdings.close()

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        self._worker = Worker(
            self._vllm_config, self._kv_cache_config, kv_caches, self._tiers, self._ranks
        )
        rank = self._vllm_config.parallel_config.rank
        self._reporter = stats.Reporter(self._worker.mover.store, rank)

    def get_handshake_metadata(self) -> Shard:
        return self._worker.shard

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self._worker.load(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request is not scheduled until its blocks are whole."""

    def save_kv_layer(
        self, layer_name: str, kv_layer: torch.Tensor, attn_metadata: Any, **kwargs: Any
    ) -> None:
        """Blocks are saved whole, after the step that fills them."""

    def wait_for_save(self) -> None:
        """Only starts them: the scheduler holds their blocks until every worker has reported."""
        self._worker.save(self._get_connector_metadata())

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        loaded, self._saved = self._worker.loaded(), self._worker.saved()
        if self._reporter and (loaded or self._saved):
            self._reporter.hurry()  # This may be the last step before the engine idles.
        return None, loaded

    def get_block_ids_with_load_errors(self) -> set[int]:
        bad, self._worker.bad_block_ids = self._worker.bad_block_ids, set()
        return bad

    def build_connector_worker_meta(self) -> Saved | None:
        saved, self._saved = self._saved, None
        return saved

    def get_kv_connector_stats(self) -> stats.Stats | None:
        return self._reporter.report() if self._reporter else None

    # In the scheduler.

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[tuple[int, int], Shard]) -> None:
        holdings = Holdings(self._tiers, metadata[min(metadata)], self._ranks)
        manager = self._kv_cache_manager
        self._planner = Planner(manager, holdings, self._kv_cache_config, self._vllm_config)
        reset = manager.reset_prefix_cache

        def reset_ram_too() -> bool:
            if done := bool(reset()):
                self._planner.make_cold()
            return done

        # vLLM tells a connector only of `reset_external`, which means that stored KV is void.
        manager.reset_prefix_cache = reset_ram_too

    def reset_cache(self) -> bool:
        self._planner.forget()
        return True

    def on_new_request(self, request: Any) -> None:
        self._planner.arrive(request)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        tokens = self._planner.match(request, num_computed_tokens)
        return tokens, tokens > 0

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._planner.admit(request, blocks, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Orders:
        return self._planner.orders(scheduler_output.num_scheduled_tokens)

    def update_connector_output(self, connector_output: Any) -> None:
        self._planner.update(connector_output)

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        self._planner.finish(request)
        return False, None

    def has_pending_push_work(self) -> bool:
        return self._planner.busy()

    def has_pending_block_frees(self) -> bool:
        return self._planner.will_free_blocks()

    # In the API server.

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> stats.Stats:
        return stats.Stats(data or {"growth": {}, "levels": {}})

    @classmethod
    def build_prom_metrics(
        cls, vllm_config: Any, metric_types: Any, labelnames: Any, per_engine_labelvalues: Any
    ) -> stats.Metrics:
        return stats.Metrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)
