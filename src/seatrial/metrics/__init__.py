"""The one vocabulary: each metric's name, unit and better direction. A probe defines its own."""

from seatrial.metrics.host import HOST
from seatrial.metrics.load import CURVE, CYCLES, LIVE, LOAD
from seatrial.metrics.metric import Catalogue, Metric
from seatrial.metrics.soak import SOAK

__all__ = ["CURVE", "CYCLES", "HOST", "LIVE", "LOAD", "SOAK", "Catalogue", "Metric"]
