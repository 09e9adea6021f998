"""The metrics of a soak as a whole."""

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

SOAK = Catalogue(
    Metric("engine.exits", Unit.COUNT, "lower", "engine exits", counted=True),
    Metric("faults", Unit.COUNT, "lower", "exits, kernel faults and ECC errors", counted=True),
    Metric("memory.leak", Unit.BYTES, "lower", "growth of the engine's host memory"),
    Metric("accelerators.memory_leak", Unit.BYTES, "lower", "growth of device memory"),
    Metric(
        "recovery.time", Unit.SECONDS, "lower", "longest recovery from a disruption", counted=True
    ),
)
