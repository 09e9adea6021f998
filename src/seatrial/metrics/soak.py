"""The metrics of a soak as a whole."""

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

SOAK = Catalogue(
    Metric("engine.exits", Unit.COUNT, "lower", "engine exits", counted=True),
    Metric("faults", Unit.COUNT, "lower", "engine exits and kernel faults", counted=True),
)
