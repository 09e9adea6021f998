"""One run that was made elsewhere."""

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
