"""One run that was made elsewhere."""

import math
from dataclasses import dataclass, field

import pyarrow as pa

from seatrial.plan.workloads import Level


@dataclass
class ImportedRun:
    values: dict[str, float] = field(default_factory=dict)
    """By metric, in base units, where the file has only a summary."""
    requests: pa.Table | None = None
    seconds: float = 0.0
    arm: str | None = None
    workload: str = ""
    level: Level | None = None
    emulated: bool = False
    tokens: tuple[float, float] | None = None
    """The mean in and out, where a summary says."""


def level(concurrency: object, rate: object) -> Level | None:
    if isinstance(rate, int | float) and math.isfinite(rate):
        return Level("r", rate)
    return Level("c", float(concurrency)) if isinstance(concurrency, int | float) else None
