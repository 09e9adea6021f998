"""One row for each request. Times are in seconds, and an unknown value is null."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SCHEMA = pa.schema(
    [
        ("index", pa.int32()),
        ("sender", pa.int16()),
        ("sent", pa.float64()),
        ("ttft", pa.float64()),
        ("answer_ttft", pa.float64()),
        ("latency", pa.float64()),
        ("gaps", pa.list_(pa.float32())),
        ("longest_gap", pa.float32()),
        ("streamed", pa.bool_()),
        ("asked_input", pa.int32()),
        ("asked_output", pa.int32()),
        ("reusable", pa.int32()),
        ("retries", pa.int32()),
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
    """Between chunks. A long run keeps a random sample of them."""
    answer_ttft: float | None = None
    longest_gap: float | None = None
    streamed: bool = True
    asked_input: int = 0
    asked_output: int = 0
    reusable: int = 0
    """Input tokens that an earlier request had too, and so may rightly come from a cache."""
    retries: int = 0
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
    sender: int = 0
    """In a cluster, its place in the environment's list of nodes."""


def table(rows: Sequence[Request]) -> pa.Table:
    return pa.table({name: [getattr(row, name) for row in rows] for name in SCHEMA.names}, SCHEMA)


def thinned(requests: pa.Table, most_gaps: int) -> pa.Table:
    """Every gap of 72 hours would take tens of gigabytes, so each has an equal chance to stay."""
    lists = requests["gaps"].combine_chunks()
    gaps = lists.flatten()
    if len(gaps) <= most_gaps:
        return requests
    kept = np.sort(np.random.default_rng(0).choice(len(gaps), most_gaps, replace=False))
    offsets = np.searchsorted(kept, lists.offsets.to_numpy()).astype(np.int32)
    sample = pa.ListArray.from_arrays(offsets, gaps.take(kept))
    return requests.set_column(SCHEMA.get_field_index("gaps"), "gaps", sample)


def masked(requests: pa.Table, redact: Callable[[str], str]) -> pa.Table:
    errors = [error and redact(error) for error in requests["error"].to_pylist()]
    return requests.drop_columns("error").append_column("error", pa.array(errors, pa.string()))


def column(requests: pa.Table, name: str) -> Floats:
    """Null becomes NaN."""
    return np.asarray(requests[name].to_numpy(), np.float64)


def succeeded(requests: pa.Table) -> NDArray[np.bool_]:
    return np.asarray(requests["error"].is_null().to_numpy(), np.bool_)
