"""The metrics of `seatrial size`. All are worked out, and none is measured."""

from typing import Literal

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

LENGTHS = {"mean": "mean", "p50": "median", "p99": "99th percentile", "max": "longest"}


def _metric(
    name: str, unit: Unit, meaning: str, better: Literal["lower", "higher"] = "lower"
) -> Metric:
    return Metric(name, unit, better, meaning, counted=True)


SIZE = Catalogue(
    _metric("kv.bytes_per_token", Unit.BYTES, "in the layers that keep every token"),
    _metric("kv.bytes_per_token.rank", Unit.BYTES, "the same on one tensor-parallel rank"),
    _metric("kv.window.bytes_per_token", Unit.BYTES, "in the layers that keep a window"),
    _metric("kv.window.tokens", Unit.COUNT, "that window"),
    _metric("kv.state_bytes", Unit.BYTES, "a conversation's recurrent state"),
    _metric("kv.conversation_bytes", Unit.BYTES, "what it takes to resume one conversation"),
    _metric("restore.bytes", Unit.BYTES, "the same for all of them"),
    _metric("restore.time", Unit.SECONDS, "until all are restored"),
    _metric("recompute.time", Unit.SECONDS, "until all are prefilled instead"),
    _metric("break_even.bandwidth", Unit.BANDWIDTH, "below which recompute is faster"),
    _metric("break_even.tokens", Unit.COUNT, "the length below which recompute is faster"),
    _metric("trace.requests", Unit.COUNT, "requests in the trace"),
    _metric("trace.duration", Unit.SECONDS, "from its first request to its last"),
    _metric("trace.peak_window", Unit.SECONDS, "what its peaks are means over"),
    _metric("trace.request_rate", Unit.REQUEST_RATE, "its mean rate"),
    _metric("trace.request_rate.peak", Unit.REQUEST_RATE, "its rate in the busiest window"),
    *(
        _metric(f"trace.{side}_tokens.{name}", Unit.COUNT, f"the {word} {side}")
        for side in ("input", "output")
        for name, word in LENGTHS.items()
    ),
    _metric("trace.hit_rate", Unit.FRACTION, "reusable tokens, with unlimited cache", "higher"),
    _metric("tier.hit_rate", Unit.FRACTION, "input tokens found in the tier", "higher"),
    _metric("tier.tokens", Unit.COUNT, "its size in tokens"),
    _metric("tier.capacity", Unit.BYTES, "its size"),
    _metric("tier.read_bandwidth", Unit.BANDWIDTH, "its reads in the busiest window"),
    _metric("tier.write_bandwidth", Unit.BANDWIDTH, "its writes in the busiest window"),
    _metric("tier.bytes_written_per_day", Unit.BYTES, "its writes over a day like the trace"),
    _metric("tier.drive_writes_per_day", Unit.COUNT, "those over its size"),
    _metric("ram.hit_rate", Unit.FRACTION, "input tokens found in RAM", "higher"),
)
