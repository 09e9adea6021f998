"""What was observed. These are the lines of the journal, and all that a verdict rests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import pyarrow as pa
from msgspec import Struct

from seatrial.plan.schema import Plan

FORMAT = 1


class Accelerator(Struct):
    model: str
    memory: int | None
    driver: str | None = None


class PcieLink(Struct):
    address: str
    role: str
    width: int
    max_width: int


class Host(Struct, kw_only=True):
    name: str
    system: str
    cpu_model: str
    cpu_count: int
    memory: int
    accelerators: list[Accelerator] | None
    """None where they could not be read, which is not the same as none."""
    links: list[PcieLink]


class Environment(Struct, kw_only=True):
    format: int = FORMAT
    started: str
    seed: int
    host: Host
    versions: dict[str, str]


class Device(Struct, frozen=True):
    """What backs a path."""

    id: str
    source: str
    filesystem: str
    transport: str | None
    counters: Literal["device", "nfs", "process", "none"]
    """Whose counters can show that a read was physical. "none" is a filesystem in memory."""


class Reads(Struct):
    """Bytes physically read over an interval."""

    devices: dict[str, Device]
    by_device: dict[str, int]
    by_engine: int | None
    """By the processes under test, from any storage. None where they are not known."""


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


class StorageResult(Struct, kw_only=True):
    path: str
    tool: str
    direct: bool
    written_bytes: int
    write_seconds: float
    read_bytes: int
    read_seconds: float
    reads: Reads


class Probed(Record, tag="probed"):
    turn: Turn
    name: str
    result: StorageResult
    device_cache: int | None = None
    """What the plan declares for that storage. The probe's file was at least twice as large."""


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
