"""The metrics of a run of requests."""

import re

from seatrial.metrics.cost import COST
from seatrial.metrics.host import HOST
from seatrial.metrics.metric import Catalogue, Metric
from seatrial.phrase import Phrase
from seatrial.units import Unit

_TIMINGS = {
    "ttft": Phrase("time to first token"),
    "answer_ttft": Phrase("time to first token after reasoning"),
    "itl": Phrase("gap between streamed chunks"),
    "tpot": Phrase("time per output token"),
    "latency": Phrase("time to last token"),
}
_STATISTICS = {"p50": Phrase("median"), "mean": Phrase("mean"), "max": Phrase("max")}
_STATISTIC = re.compile(rf"({'|'.join(_TIMINGS)})\.(mean|max|p([0-9]{{1,2}}(?:\.[0-9]{{1,4}})?))")


def _timing(name: str) -> Metric | None:
    if not (match := _STATISTIC.fullmatch(name)):
        return None
    timing, statistic, percentile = match.groups()
    quantile = float(percentile) / 100 if percentile else None
    if quantile == 0:
        return None
    which = _STATISTICS.get("p50" if quantile == 0.5 else statistic, statistic)
    meaning = Phrase("{statistic} {timing}", statistic=which, timing=_TIMINGS[timing])
    return Metric(name, Unit.SECONDS, "lower", meaning, statistic == "max", timing, quantile)


class Timed(Catalogue):
    """Has every percentile of every timing."""

    def find(self, name: str) -> Metric | None:
        return _timing(name) or super().find(name)


_USUAL = [f"{timing}.{it}" for timing in _TIMINGS for it in ["p50", "p90", "p99", "mean", "max"]]
LOAD = Timed(
    *filter(None, map(_timing, _USUAL)),
    Metric("throughput", Unit.TOKEN_RATE, "higher", "output tokens a second"),
    Metric("request_rate", Unit.REQUEST_RATE, "higher", "completed requests a second"),
    Metric("goodput", Unit.REQUEST_RATE, "higher", "requests a second that met the SLO"),
    Metric("slo_rate", Unit.FRACTION, "higher", "share of requests that met the SLO"),
    Metric("stall.max", Unit.SECONDS, "lower", "longest wait for any token", counted=True),
    Metric("hit_rate", Unit.FRACTION, "higher", "share of input tokens from cache"),
    Metric("requests.ok", Unit.COUNT, "higher", "completed requests", counted=True),
    Metric("requests.failed", Unit.COUNT, "lower", "failed requests", counted=True),
    Metric("requests.retried", Unit.COUNT, "lower", "retries", counted=True),
    Metric("error_rate", Unit.FRACTION, "lower", "share of failures", counted=True),
    *COST,
)
CYCLES = Timed(
    *LOAD.usual,
    Metric("throughput.fluctuation", Unit.FRACTION, "lower", "spread between cycles", counted=True),
)
LIVE = Timed(
    *filter(None, map(_timing, _USUAL)),
    LOAD["error_rate"],
    LOAD["stall.max"],
    HOST["accelerators.temperature"],
)
"""What a live limit may watch."""


class _ByLevel(Timed):
    def find(self, name: str) -> Metric | None:
        return super().find(re.sub(r"^[crx][0-9][0-9.e+-]*\.", "", name))


CURVE = _ByLevel(
    *LOAD.usual,
    Metric("knee", Unit.COUNT, "higher", "the level with the most throughput for its latency"),
    Metric("highest_within_slo", Unit.COUNT, "higher", "the highest level that meets the SLO"),
)
