"""Loads models and saves checkpoints at the device's limit, and skips what need not move."""

from seatrial.weights.cache import CACHE_VARIABLE
from seatrial.weights.loading import load, stream
from seatrial.weights.saving import save

__all__ = ["CACHE_VARIABLE", "load", "save", "stream"]
