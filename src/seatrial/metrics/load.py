"""The metrics of a run of requests."""

import re

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

_TIMINGS = {
    "ttft": "time to first token",
    "itl": "gap between streamed chunks",
    "tpot": "time per output token",
    "latency": "time to last token",
}
_STATISTIC = re.compile(rf"({'|'.join(_TIMINGS)})\.(mean|max|p([0-9]{{1,2}}(?:\.[0-9]{{1,4}})?))")


def _timing(name: str) -> Metric | None:
    if not (match := _STATISTIC.fullmatch(name)):
        return None
    timing, statistic, percentile = match.groups()
    quantile = float(percentile) / 100 if percentile else None
    if quantile == 0:
        return None
    meaning = f"{'median' if quantile == 0.5 else statistic} {_TIMINGS[timing]}"
    return Metric(name, Unit.SECONDS, "lower", meaning, statistic == "max", timing, quantile)


class _WithAnyPercentile(Catalogue):
    def find(self, name: str) -> Metric | None:
        return _timing(name) or super().find(name)


_USUAL = [f"{timing}.{it}" for timing in _TIMINGS for it in ["p50", "p90", "p99", "mean", "max"]]
LOAD = _WithAnyPercentile(
    *filter(None, map(_timing, _USUAL)),
    Metric("throughput", Unit.TOKEN_RATE, "higher", "output tokens a second"),
    Metric("request_rate", Unit.REQUEST_RATE, "higher", "completed requests a second"),
    Metric("hit_rate", Unit.FRACTION, "higher", "share of input tokens from cache"),
    Metric("requests.ok", Unit.COUNT, "higher", "completed requests", counted=True),
    Metric("requests.failed", Unit.COUNT, "lower", "failed requests", counted=True),
    Metric("error_rate", Unit.FRACTION, "lower", "share of failures", counted=True),
)
