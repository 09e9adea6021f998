"""The server's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest

from seatrial.engine.backend import Backend
from seatrial.kv import metrics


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
            metrics.register(backend.store, into)

    def text(self) -> bytes:
        return generate_latest(self._registry)
