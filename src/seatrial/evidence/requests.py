"""One row for each request. Times are in seconds, and an unknown value is null."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SCHEMA = pa.schema(
    [
        ("index", pa.int32()),
        ("sent", pa.float64()),
        ("ttft", pa.float64()),
        ("latency", pa.float64()),
        ("gaps", pa.list_(pa.float32())),
        ("input_tokens", pa.int32()),
        ("output_tokens", pa.int32()),
        ("cached_tokens", pa.int32()),
        ("send_lag", pa.float32()),
        ("ttft_lag", pa.float32()),
        ("read_lag", pa.float32()),
        ("error", pa.string()),
    ]
)


class Request(Struct, gc=False):
    index: int
    sent: float
    """Since the run began."""
    ttft: float | None = None
    latency: float | None = None
    gaps: list[float] = []
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    send_lag: float = 0.0
    """How long after it was due the client sent it."""
    ttft_lag: float = 0.0
    """The most by which the client may have overstated `ttft`."""
    read_lag: float = 0.0
    """The same, for the worst of its tokens."""
    error: str | None = None


def table(rows: Sequence[Request]) -> pa.Table:
    return pa.table({name: [getattr(row, name) for row in rows] for name in SCHEMA.names}, SCHEMA)


def column(requests: pa.Table, name: str) -> Floats:
    """Null becomes NaN."""
    return np.asarray(requests[name].to_numpy(), np.float64)


def succeeded(requests: pa.Table) -> NDArray[np.bool_]:
    return np.asarray(requests["error"].is_null().to_numpy(), np.bool_)
