"""A store's Prometheus metrics, by tier."""

from collections.abc import Iterator, Mapping

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from seatrial.kv.store import Store


def register(
    store: Store, registry: CollectorRegistry = REGISTRY, labels: Mapping[str, str] = {}
) -> Collector:
    """Returns what `registry.unregister` takes."""
    registry.register(collector := _Stores(store, labels))
    return collector


class _Stores(Collector):
    def __init__(self, store: Store, labels: Mapping[str, str]) -> None:
        self._store, self._labels = store, labels

    def collect(self) -> Iterator[Metric]:
        for name in "read_bytes", "written_bytes", "bad_blocks":
            family = CounterMetricFamily(
                f"seatrial_kv_{name}", name, labels=["tier", *self._labels]
            )
            for tier, counts in self._store.counters().items():
                family.add_metric([tier, *self._labels.values()], counts[name])
            yield family
