"""A store's Prometheus metrics, by tier."""

from collections.abc import Iterator, Mapping
from weakref import WeakKeyDictionary

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seatrial.kv.store import Store

_TIER_COUNTERS = {
    "read_bytes": "Bytes read and verified",
    "written_bytes": "Bytes of new blocks written",
    "promoted_bytes": "Bytes copied in from a slower tier",
    "device_bytes": "Bytes sent to storage, with padding, records and promotions",
    "bad_blocks": "Blocks that were missing or failed their check",
    "evicted_blocks": "Blocks evicted",
    "refused_blocks": "Blocks that there was no room for",
    "throttled_blocks": "Blocks not written because the day's write budget was spent",
    "read_errors": "Failed reads",
    "write_errors": "Failed writes",
    "timeouts": "Reads and puts given up at the deadline",
}
_STORE_COUNTERS = {
    "hit_blocks": "Blocks that a get returned",
    "missed_blocks": "Blocks that a get asked for in vain",
    "shed_blocks": "Blocks not saved because the write queue was full",
}
_GAUGES = {
    "up": "Whether the tier answers",
    "budget_bytes": "The tier's budget",
    "held_bytes": "Bytes of blocks held, whoever wrote them",
    "read_speed": "Bytes a second while reading, lately",
    "write_amplification": "Bytes sent to storage for each byte of new blocks",
    "queued_bytes": "Bytes waiting to be written",
}


class _Stores(Collector):
    def __init__(self) -> None:
        self.by_labels: dict[tuple[tuple[str, str], ...], Store] = {}

    def collect(self) -> Iterator[Metric]:
        stores = [
            (dict(key), it.counters(), it.gauges()) for key, it in self.by_labels.copy().items()
        ]
        for name, meaning in (_TIER_COUNTERS | _STORE_COUNTERS).items():
            family: Metric = CounterMetricFamily(f"seatrial_kv_{name}", meaning)
            for labels, counters, _ in stores:
                for tier, counts in counters.items():
                    if (tier == "queue") == (name in _STORE_COUNTERS):
                        family.add_sample(
                            f"{family.name}_total", labels | {"tier": tier}, counts[name]
                        )
            yield family
        for name, meaning in _GAUGES.items():
            family = GaugeMetricFamily(f"seatrial_kv_{name}", meaning)
            for labels, _, gauges in stores:
                for tier, values in gauges.items():
                    if name in values:
                        family.add_sample(family.name, labels | {"tier": tier}, values[name])
            yield family


_registered: WeakKeyDictionary[CollectorRegistry, _Stores] = WeakKeyDictionary()


def register(
    store: Store, registry: CollectorRegistry = REGISTRY, labels: Mapping[str, str] = {}
) -> None:
    """Stores with different labels share a registry. One with the same labels takes over."""
    if registry not in _registered:
        registry.register(stores := _Stores())
        _registered[registry] = stores
    key = tuple(sorted((name, str(value)) for name, value in labels.items()))
    _registered[registry].by_labels[key] = store
