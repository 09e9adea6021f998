"""What was observed. These are the lines of the journal, and all that a verdict rests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import pyarrow as pa
from msgspec import Struct

from seatrial.evidence.host import Host
from seatrial.evidence.probes import ProbeResult
from seatrial.evidence.storage import Reads
from seatrial.plan.schema import Plan

FORMAT = 1


class Environment(Struct, kw_only=True):
    format: int = FORMAT
    started: str
    seed: int
    host: Host
    versions: dict[str, str]


class Server(Struct, kw_only=True):
    emulated: bool = False
    device: str | None = None
    dtype: str | None = None
    kv_bytes_per_token: int | None = None
    max_length: int | None = None


class Turn(Struct, frozen=True):
    """A measurement's place in the trial."""

    gate: str
    arm: str
    round: int = 0
    """The pair of a comparison or the cycle of a soak, from 0."""
    candidate: str | None = None
    """In a comparison, the arm on trial."""


class Record(Struct, tag_field="type", kw_only=True):
    at: float = 0.0
    """When it was journalled, in seconds since the trial began."""


class Step(Record, tag="step"):
    """A command that was run, or skipped."""

    action: str
    arm: str
    command: str
    status: int | None = None
    output: str = ""


class Inspected(Record, tag="inspected"):
    gate: str
    host: Host


class Probed(Record, tag="probed"):
    turn: Turn
    name: str
    result: ProbeResult
    device_cache: int | None = None
    """What the plan declares for that storage."""


class Run(Record, tag="run"):
    """One workload at one level. Its requests are in a table of their own."""

    turn: Turn
    workload: str
    level: int
    phase: Literal["fill", "measure"]
    number: int
    seconds: float
    client_cpu_seconds: float
    server: Server
    first_logprobs: list[dict[str, float]] = []
    """For a restore, each conversation's likeliest first tokens."""
    reads: Reads | None = None


class Fault(Record, tag="fault"):
    turn: Turn
    kind: Literal["engine exit", "kernel"]
    detail: str


class Soaked(Record, tag="soaked"):
    gate: str
    seconds: float
    kernel_log_read: bool


class Halted(Record, tag="halted"):
    """The trial could not go on. Without a gate, it could not clean up."""

    gate: str | None
    reason: str


AnyRecord = Step | Inspected | Probed | Run | Fault | Soaked | Halted
_R = TypeVar("_R", bound=Record)


@dataclass
class Evidence:
    plan: Plan
    environment: Environment
    records: list[Record] = field(default_factory=list)
    requests: Mapping[int, pa.Table] = field(default_factory=dict)
    """By run number."""

    def of(self, kind: type[_R]) -> list[_R]:
        return [record for record in self.records if isinstance(record, kind)]
