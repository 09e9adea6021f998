"""What was observed. These are the lines of the journal, and all that a verdict rests on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import pyarrow as pa
from msgspec import Struct

from seatrial.evidence.host import Host
from seatrial.evidence.probes import ProbeResult
from seatrial.evidence.storage import Reads, Volume
from seatrial.evidence.telemetry import Sample
from seatrial.plan.schema import Plan

FORMAT = 1


class Environment(Struct, kw_only=True):
    format: int = FORMAT
    started: str
    seed: int
    host: Host
    versions: dict[str, str]
    nodes: list[str] = []
    """Those of the plan's cluster that were found."""
    kernels: int = 1
    """How many machines they are. Containers on one count once."""
    clocks: dict[str, tuple[float, float]] = {}
    """How far each node's wall clock is ahead of the driver's, and the error of that."""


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
    nodes: list[str] = []


class Inspected(Record, tag="inspected"):
    gate: str
    host: Host
    node: str = ""


class Mounted(Record, tag="mounted"):
    """What a path is on each node of a cluster."""

    path: str
    volumes: dict[str, Volume]


class Probed(Record, tag="probed"):
    turn: Turn
    name: str
    result: ProbeResult
    device_cache: int | None = None
    """What the plan declares for that storage."""
    node: str = ""
    together: int = 1
    """How many nodes took part."""
    peer: str = ""
    """The node that this one sent to."""
    clock_error: float = 0.0


Phase = Literal["fill", "measure", "warm"]


class Wake(Struct):
    """What shows whether a restore was cold."""

    reads: Reads
    stored: int
    """Bytes in the arm's storage folders as it began."""
    idle_rate: float = 0.0
    """Bytes a second that the devices were reading just before, where any reader counts."""
    by_node: dict[str, int] = {}
    """In a cluster, the bytes that each node physically read."""


class Run(Record, tag="run", kw_only=True):
    """One workload at one level. Its requests are in a table of their own."""

    turn: Turn
    workload: str
    level: str
    phase: Phase
    number: int
    planned: int
    seconds: float
    ended: float | None = None
    """On the trial's clock. Writing its table comes between this and `at`."""
    stall: float = 0.0
    client_cpu_seconds: float = 0.0
    clock_error: float = 0.0
    """The most by which a sender's clock may have been out."""
    server: Server
    first_logprobs: dict[int, dict[str, float]] = {}
    """For a restore, each conversation's likeliest first tokens."""
    wake: Wake | None = None
    background: list[int] | None = None
    """How many background requests succeeded and failed meanwhile."""


class Fault(Record, tag="fault"):
    turn: Turn
    kind: Literal["engine exit", "live limit", "kernel", "ecc"]
    detail: str
    hard: bool = True
    """Ends the gate, whatever its criteria say."""
    planned: bool = False
    """Seen during a disruption that the plan asked for, and so not counted."""


class Gauged(Record, tag="gauged"):
    """Memory in use at the end of a soak's cycle."""

    turn: Turn
    values: dict[str, float]


class Disrupted(Record, tag="disrupted"):
    turn: Turn
    name: str
    recovery: float | None
    """Seconds until requests succeeded again. None if they never did."""


class Gap(Record, tag="gap"):
    """A stretch of a soak in which Seatrial itself did not run."""

    turn: Turn
    seconds: float


class Soaked(Record, tag="soaked"):
    turn: Turn
    seconds: float
    kernel_log_read: bool


class Halted(Record, tag="halted"):
    """The trial could not go on. Without a gate, it could not clean up."""

    gate: str | None
    reason: str


class Finished(Record, tag="finished"):
    """A gate ran to its verdict, whatever that was."""

    gate: str


class Resumed(Record, tag="resumed"):
    """The gate began afresh. What it had measured stays in the journal, and is not judged."""

    gate: str | None
    environment: Environment


class Attempt(Record, tag="attempt"):
    """An earlier run of a plan with this name."""

    started: str
    directory: str
    same_plan: bool
    verdict: str


AnyRecord = (
    Step | Inspected | Mounted | Probed | Run | Fault | Gauged | Disrupted | Gap | Soaked
    | Halted | Finished | Resumed | Attempt
)  # fmt: skip
_R = TypeVar("_R", bound=Record)


def gate_of(record: Record) -> str | None:
    turn: Turn | None = getattr(record, "turn", None)
    return turn.gate if turn else getattr(record, "gate", None)


@dataclass(eq=False)
class Evidence:
    plan: Plan
    environment: Environment
    journal: list[Record] = field(default_factory=list)
    requests: Mapping[int, pa.Table] = field(default_factory=dict)
    """By run number."""
    telemetry: Callable[[], Iterable[Sample]] = list
    """Streams it from disk."""

    def of(self, kind: type[_R]) -> list[_R]:
        """The records that stand: a resume sets aside its gate's, and the halt that it ends."""
        standing: list[_R] = []
        for record in self.journal:
            if isinstance(record, Resumed) and kind is not Resumed:
                standing = [
                    each
                    for each in standing
                    if not isinstance(each, Halted) and (gate_of(each) or "") != record.gate
                ]
            if isinstance(record, kind):
                standing.append(record)
        return standing
