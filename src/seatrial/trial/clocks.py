"""Puts every node on the trial's clock, and knows how well."""

import math
import time
from collections.abc import Callable

from seatrial.trial.station import Station, Stations

_PINGS = 5
_LONGEST_TRUSTED = 30.0
_SHARE_OF_TIME = 0.02  # Offsets that are cheap to measure are renewed before drift adds up.
_DRIFT = 100e-6  # Between two quartz clocks that nothing corrects.
_HEAD_START, _FOR_EACH_NODE = 0.05, 0.002


class Clocks:
    def __init__(self, fleet: Stations, origin: float) -> None:
        self._fleet, self._origin = fleet, origin
        self._error, self._measured, self._due = 0.0, 0.0, -math.inf

    def now(self) -> float:
        return time.monotonic() - self._origin

    def set(self) -> float:
        """Returns the most by which a node may be out. Measures afresh if that is due."""
        if self._fleet.is_local:
            self._fleet.ask(_set, self._origin)
            return 0.0
        if (began := self.now()) > self._due:
            found = offsets(self._fleet, time.monotonic)
            self._fleet.ask_each(_set, {name: self._origin + it[0] for name, it in found.items()})
            self._error, self._measured = max(it[1] for it in found.values()), began
            self._due = self.now() + min(_LONGEST_TRUSTED, (self.now() - began) / _SHARE_OF_TIME)
        return self._error + _DRIFT * (self.now() - self._measured)

    def soon(self) -> float:
        """A moment of which every node can be told before it comes."""
        if self._fleet.is_local:
            return self.now()
        return self.now() + _HEAD_START + _FOR_EACH_NODE * len(self._fleet.names)


def offsets(fleet: Stations, clock: Callable[[], float]) -> dict[str, tuple[float, float]]:
    """How far ahead each node's clock is, and the most by which that may be wrong.

    A reading was taken between the asking and the answer, which bounds it whatever the route.
    Nodes are asked in turn, so that no answer waits behind another.
    """
    found = {}
    for name in fleet.names:
        node, low, high = fleet.only([name]), -math.inf, math.inf
        for _ in range(_PINGS):
            asked, theirs, answered = clock(), node.one(clock), clock()
            low, high = max(low, theirs - answered), min(high, theirs - asked)
        found[name] = (low + high) / 2, abs(high - low) / 2
    return found


def _set(station: Station, zero: float) -> None:
    station.zero = zero
