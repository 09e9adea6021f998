"""Carries the workers' counters to vLLM's log and /metrics."""

from collections import Counter
from typing import Any

import prometheus_client
from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from seatrial.kv.adapters.device import Mover


def totals(mover: Mover) -> Counter[str]:
    """By "counter tier", since only plain data crosses between vLLM's processes."""
    found = Counter({"shed_blocks queue": mover.shed_blocks})
    for tier, counts in mover.store.counters().items():
        found.update({f"{name} {tier}": count for name, count in counts.items()})
    return found


class Stats(KVConnectorStats):  # type: ignore[misc]
    """How much each total has grown, over all ranks."""

    data: dict[str, int]

    def reset(self) -> None:
        self.data = {}

    def aggregate(self, other: "Stats") -> "Stats":
        return Stats(dict(Counter(self.data) + Counter(other.data)))

    def reduce(self) -> dict[str, int]:
        return self.data

    def is_empty(self) -> bool:
        return not self.data


class Metrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters: dict[str, prometheus_client.Counter] = {}

    def observe(self, transfer_stats_data: dict[str, int], engine_idx: int = 0) -> None:
        for key, growth in transfer_stats_data.items():
            name, _, tier = key.partition(" ")
            if name not in self._counters:
                self._counters[name] = self._counter_cls(
                    name=f"vllm:seatrial_kv_{name}",
                    documentation=f"Seatrial's KV store: {name.replace('_', ' ')}",
                    labelnames=[*self._labelnames, "tier"],
                )
            self._counters[name].labels(*self.per_engine_labelvalues[engine_idx], tier).inc(growth)
