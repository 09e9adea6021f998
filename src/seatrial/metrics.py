"""The one vocabulary: each metric's name, unit and better direction."""

import re
from dataclasses import dataclass
from typing import Literal

from seatrial.units import Unit

Scope = Literal["host", "storage", "load", "soak"]


@dataclass(frozen=True)
class Metric:
    name: str
    unit: Unit
    better: Literal["lower", "higher"]
    scope: Scope
    meaning: str
    counted: bool = False
    """A tally of what happened, judged as it stands and not as an estimate."""
    timing: str | None = None
    """The per-request timing that this summarises, if any."""
    quantile: float | None = None


TIMINGS = {
    "ttft": "time to first token",
    "itl": "gap between streamed chunks",
    "tpot": "time per output token",
    "latency": "time to last token",
}

_COUNT, _BYTES, _BANDWIDTH = Unit.COUNT, Unit.BYTES, Unit.BANDWIDTH
_FIXED = {
    metric.name: metric
    for metric in [
        Metric("cpu.count", _COUNT, "higher", "host", "usable CPU cores"),
        Metric("memory.total", _BYTES, "higher", "host", "host memory"),
        Metric("accelerators.count", _COUNT, "higher", "host", "accelerators"),
        Metric("accelerators.memory", _BYTES, "higher", "host", "smallest accelerator's memory"),
        Metric("audit.failures", _COUNT, "lower", "host", "failed audit findings"),
        Metric("read_bandwidth", _BANDWIDTH, "higher", "storage", "read bandwidth"),
        Metric("write_bandwidth", _BANDWIDTH, "higher", "storage", "durable write bandwidth"),
        Metric("throughput", Unit.TOKEN_RATE, "higher", "load", "output tokens a second"),
        Metric("request_rate", Unit.REQUEST_RATE, "higher", "load", "completed requests a second"),
        Metric("hit_rate", Unit.FRACTION, "higher", "load", "share of input tokens from cache"),
        Metric("requests.ok", _COUNT, "higher", "load", "completed requests", counted=True),
        Metric("requests.failed", _COUNT, "lower", "load", "failed requests", counted=True),
        Metric("error_rate", Unit.FRACTION, "lower", "load", "share of failures", counted=True),
        Metric("engine.exits", _COUNT, "lower", "soak", "engine exits"),
        Metric("faults", _COUNT, "lower", "soak", "engine exits and kernel faults"),
    ]
}
_STATISTIC = re.compile(rf"({'|'.join(TIMINGS)})\.(mean|max|p([0-9]{{1,2}}(?:\.[0-9]{{1,4}})?))")


def find(name: str) -> Metric | None:
    match = _STATISTIC.fullmatch(name)
    if not match:
        return _FIXED.get(name)
    timing, statistic, percentile = match.groups()
    quantile = float(percentile) / 100 if percentile else None
    if quantile == 0:
        return None
    meaning = f"{'median' if quantile == 0.5 else statistic} {TIMINGS[timing]}"
    return Metric(
        name, Unit.SECONDS, "lower", "load", meaning, statistic == "max", timing, quantile
    )


def named(name: str) -> Metric:
    """The definition of a name that is known to be valid."""
    if metric := find(name):
        return metric
    raise KeyError(name)


def usual(scope: Scope) -> list[Metric]:
    """The metrics that are reported without being asked for."""
    statistics = ["p50", "p90", "p99", "mean", "max"] if scope == "load" else []
    timings = [named(f"{timing}.{statistic}") for timing in TIMINGS for statistic in statistics]
    return timings + [metric for metric in _FIXED.values() if metric.scope == scope]
