"""Reads a load curve: where it bends, and how far it meets the SLO."""

from collections.abc import Mapping
from itertools import takewhile

from seatrial.judge import samples
from seatrial.judge.samples import Load
from seatrial.metrics import LOAD
from seatrial.plan.workloads import Level

MEETS_SLO = 0.99
_LEAST_OF_RATE = 0.5
_RESOLUTION = 1.15
_MOST_LEVELS = 16


def knee(curve: Mapping[Level, Load]) -> Level | None:
    """The most throughput for the latency paid. None if the curve is still rising at its end."""
    best = max(curve, key=lambda level: _power(curve[level]))
    return best if best != max(curve) and _power(curve[best]) else None


def highest_within_slo(curve: Mapping[Level, Load]) -> Level | None:
    """One that meets it above a level that does not is taken for luck."""
    return max(
        takewhile(lambda level: _meets_slo(level, curve[level]), sorted(curve)), default=None
    )


def next_level(curve: Mapping[Level, Load], has_slo: bool) -> Level | None:
    """Doubles until past the knee or the SLO, then closes in on the SLO's edge."""
    top, within = max(curve), highest_within_slo(curve)
    if len(curve) == _MOST_LEVELS or (within in (top, None) and not _reached(top, curve[top])):
        return None
    if within == top if has_slo else knee(curve) is None and _power(curve[top]):
        return Level(top.kind, 2 * top.value)
    if within is None:
        return None
    beyond = min(level.value for level in curve if level > within)
    middle = (within.value + beyond) / 2
    level = Level(top.kind, int(middle) if top.concurrency else middle)
    return level if beyond / within.value > _RESOLUTION and level not in curve else None


def _meets_slo(level: Level, load: Load) -> bool:
    return samples.value(LOAD["slo_rate"], load) >= MEETS_SLO and _reached(level, load)


def _reached(level: Level, load: Load) -> bool:
    """A few requests at any rate are one burst, and say nothing of that rate."""
    sent = load.totals["ok"] + load.totals["failed"]
    if level.kind == "r":
        return sent >= _LEAST_OF_RATE * level.value * load.seconds
    return sent >= level.value or level.kind == "x"


def _power(load: Load) -> float:
    return samples.value(LOAD["request_rate"], load) / samples.value(LOAD["latency.mean"], load)
