"""The server's Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from seatrial.engine.backend import Backend
from seatrial.kv import Store

_STORE_COUNTERS = {
    "read_bytes": "Bytes read",
    "written_bytes": "Bytes written",
    "bad_blocks": "Blocks that were missing or failed their check",
    "evicted_blocks": "Blocks evicted",
    "refused_blocks": "Blocks that there was no room for",
    "read_errors": "Failed reads",
    "write_errors": "Failed writes",
    "shed_blocks": "Blocks not saved because the write queue was full",
}


class Exporter:
    def __init__(self, backend: Backend, model: str) -> None:
        self._registry = into = CollectorRegistry()
        about = {"model": model, "device": backend.card.device, "dtype": backend.card.dtype}
        Info("seatrial_engine", "What is serving", registry=into).info(about)
        self.requests = Counter(
            "seatrial_requests", "Finished requests", ["outcome"], registry=into
        )
        self.tokens = Counter("seatrial_tokens", "Prompt, cached, output", ["kind"], registry=into)
        self.running = Gauge("seatrial_requests_running", "Requests under way", registry=into)
        buckets = [2.0**power for power in range(-8, 10)]
        self.ttft = Histogram(
            "seatrial_ttft_seconds", "Time to first token", buckets=buckets, registry=into
        )
        if backend.store:
            into.register(_StoreCollector(backend.store))

    def text(self) -> bytes:
        return generate_latest(self._registry)


class _StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[CounterMetricFamily]:
        tiers = self._store.counters()
        for name, meaning in _STORE_COUNTERS.items():
            family = CounterMetricFamily(f"seatrial_kv_{name}", meaning, labels=["tier"])
            for tier, counts in tiers.items():
                if (tier == "queue") == (name == "shed_blocks"):
                    family.add_metric([tier], counts[name])
            yield family
