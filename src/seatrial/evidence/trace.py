"""A whole trace as arrays, with one entry a request."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MAX_REFERENCES = 250_000_000


@dataclass(frozen=True)
class TraceArrays:
    times: NDArray[np.float64] | None
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    block_counts: NDArray[np.int64]
    block_ids: NDArray[np.uint64]
    """Every request's, end to end."""
    block_tokens: int
