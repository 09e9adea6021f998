"""Seatrial's own /metrics: each source's newest sample."""

import re
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seatrial.errors import BadInput
from seatrial.evidence.telemetry import Sample
from seatrial.metrics.telemetry import signal


def serve(port: int, newest: dict[str, Sample]) -> None:
    registry = CollectorRegistry()
    registry.register(_Newest(newest))
    try:
        start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise BadInput(f'port {port}: {error.strerror}. Set "serve" to another.') from error


class _Newest(Collector):
    def __init__(self, newest: dict[str, Sample]) -> None:
        self._newest = newest

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("seatrial_source_up", "Whether it answers", labels=["source"])
        families = {up.name: up}
        for sample in list(self._newest.values()):
            up.add_metric([sample.source], not sample.gap)
            for name, devices in sample.values.items():
                # A kept counter is served as its rate, so it must not look like a counter.
                key = "seatrial_" + re.sub(r"\W", "_", re.sub("_total$", "_rate", name))
                about = f"{signal(name).meaning} ({signal(name).unit})"
                if key not in families:
                    families[key] = GaugeMetricFamily(key, about, labels=["source", "device"])
                for device, value in devices.items():
                    families[key].add_metric([sample.source, device], value)
        yield from families.values()
