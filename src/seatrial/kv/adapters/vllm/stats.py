"""Carries the workers' counters and gauges to vLLM's log and /metrics."""

import time
from collections import Counter
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from seatrial.kv import Store

_EVERY = 1.0


class Stats(KVConnectorStats):  # type: ignore[misc]
    """The "growth" of counters, and the "levels" of gauges. Each is under "name rank tier",
    since only plain data crosses between vLLM's processes.
    """

    data: dict[str, dict[str, float]]

    def reset(self) -> None:
        self.data = {"growth": {}, "levels": {}}

    def aggregate(self, other: "Stats") -> "Stats":
        growth = Counter(self.data["growth"]) + Counter(other.data["growth"])
        return Stats({"growth": dict(growth), "levels": self.data["levels"] | other.data["levels"]})

    def reduce(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for key, growth in self.data["growth"].items():
            name = key.split()[0]
            totals[name] = totals.get(name, 0) + growth
        return totals

    def is_empty(self) -> bool:
        return not any(self.data.values())


class Reporter:
    def __init__(self, store: Store, rank: int) -> None:
        self._store, self._rank, self._due = store, rank, 0.0
        self._totals: dict[str, float] = {}

    def hurry(self) -> None:
        self._due = 0.0

    def report(self) -> Stats | None:
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + _EVERY
        before, self._totals = self._totals, self._flat(self._store.counters())
        growth = dict(Counter(self._totals) - Counter(before))
        return Stats({"growth": growth, "levels": self._flat(self._store.gauges())})

    def _flat(self, tiers: dict[str, Any]) -> dict[str, float]:
        return {
            f"{name} {self._rank} {tier}": float(value)
            for tier, values in tiers.items()
            for name, value in values.items()
        }


class Metrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._families: dict[str, Any] = {}

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        for key, growth in transfer_stats_data["growth"].items():
            self._series(key, engine_idx, self._counter_cls).inc(growth)
        for key, level in transfer_stats_data["levels"].items():
            self._series(key, engine_idx, self._gauge_cls, multiprocess_mode="mostrecent").set(
                level
            )

    def _series(self, key: str, engine: int, kind: Any, **options: str) -> Any:
        name, rank, tier = key.split(" ", 2)
        if name not in self._families:
            self._families[name] = kind(
                name=f"vllm:seatrial_kv_{name}",
                documentation=f"Seatrial's KV store: {name.replace('_', ' ')}",
                labelnames=[*self._labelnames, "rank", "tier"],
                **options,
            )
        return self._families[name].labels(*self.per_engine_labelvalues[engine], rank, tier)
