"""The metrics of an inventory."""

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

HOST = Catalogue(
    Metric("cpu.count", Unit.COUNT, "higher", "usable CPU cores", counted=True),
    Metric("memory.total", Unit.BYTES, "higher", "host memory", counted=True),
    Metric("accelerators.count", Unit.COUNT, "higher", "accelerators", counted=True),
    Metric("accelerators.memory", Unit.BYTES, "higher", "smallest card's memory", counted=True),
    Metric("accelerators.model", Unit.TEXT, "higher", "every card's model"),
    Metric("audit.failures", Unit.COUNT, "lower", "failed audit findings", counted=True),
)
