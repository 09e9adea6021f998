"""The settings of each kind of workload."""

import json
import re
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, JsonValue, ModelWrapValidatorHandler, model_validator

from seatrial.errors import BadInput, suggestion
from seatrial.plan.lengths import Length, spread
from seatrial.plan.values import (
    Concurrency,
    Headers,
    Lower,
    Name,
    OneOrMany,
    Pause,
    Rate,
    Seconds,
    Section,
    Share,
    Text,
    Tokens,
    Url,
    Variable,
)

MAX_REQUESTS = 100_000_000
_Requests = Annotated[int, Field(gt=0, le=MAX_REQUESTS)]
_Factor = Annotated[float, Field(ge=1e-3, le=1e6)]
_Role = Literal["time", "input", "output", "hashes"]
_OWN_FIELDS = {"model", "prompt", "messages", "stream", "max_tokens", "max_completion_tokens", "n"}


class Access(Section):
    """How to talk to a server."""

    ca_file: Text | None = None
    api_key_env: Variable = "SEATRIAL_API_KEY"
    headers: Headers = {}


class Level(NamedTuple):
    """How hard a run pushes: c for a concurrency, r for a rate, x for a trace's speed."""

    kind: Literal["c", "r", "x"]
    value: float

    def __str__(self) -> str:
        return f"{self.kind}{self.value:g}"

    @property
    def concurrency(self) -> int | None:
        return int(self.value) if self.kind == "c" else None


class Slo(Section):
    ttft: Seconds | None = None
    tpot: Seconds | None = None
    latency: Seconds | None = None

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if not (self.ttft or self.tpot or self.latency):
            raise BadInput('an SLO needs "ttft", "tpot" or "latency".')
        return self


class _Workload(Section):
    concurrency: Annotated[list[Concurrency], OneOrMany] = []
    api: Annotated[Literal["completions", "chat"], Lower] = "completions"
    body: dict[str, JsonValue] = {}
    timeout: Seconds = 1800
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    slo: Slo | None = None
    processes: Annotated[int, Field(gt=0, le=256)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    background: Name | None = None

    @property
    def levels(self) -> list[Level]:
        return [Level("c", each) for each in self.concurrency]

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if len(set(map(str, self.levels))) < len(self.levels):
            raise BadInput("a level is listed twice.")
        if re.search("[\ud800-\udfff]", json.dumps(self.body, ensure_ascii=False)):
            raise BadInput('"body" holds half of a character.')
        for name in _OWN_FIELDS & self.body.keys():
            raise BadInput(f'"{name}" is set by the workload, and cannot be in "body".')
        return self


class Shape(Section):
    """One kind of conversation."""

    input_tokens: Length = "1000"
    output_tokens: Length = "100"
    hit_rate: Share = 0
    prefixes: Annotated[int, Field(gt=0, le=1_000_000)] = 1
    turns: Annotated[int, Field(gt=0, le=1000)] = 1
    think_time: Pause = 0
    stream: bool = True
    weight: _Factor = 1

    @property
    def longest(self) -> int:
        return self.turns * (spread(self.input_tokens).most + spread(self.output_tokens).most)


class Synthetic(_Workload, Shape):
    kind: Literal["synthetic"] = "synthetic"
    requests: _Requests
    mix: list[Shape] = []
    rate: Annotated[list[Rate], OneOrMany] = []
    burstiness: _Factor = 1
    burst: Concurrency = 1
    ramp_to: Rate | None = None
    wave: bool = False
    fresh: bool = True

    @property
    def levels(self) -> list[Level]:
        if self.wave:
            return [Level("c", self.requests)]
        return [Level("r", each) for each in self.rate] or super().levels or [Level("c", 1)]

    @property
    def shapes(self) -> list[Shape]:
        return self.mix or [self]

    @model_validator(mode="after")
    def _one_way_to_arrive(self) -> Self:
        if bool(self.concurrency) + bool(self.rate) + self.wave > 1:
            raise BadInput('give only one of "concurrency", "rate" and "wave".')
        if not self.rate and (self.burstiness, self.burst, self.ramp_to) != (1, 1, None):
            raise BadInput('"burstiness", "burst" and "ramp_to" shape a "rate", which is missing.')
        for name, field in Shape.model_fields.items():
            if self.mix and getattr(self, name) != field.default:
                raise BadInput(f'with a "mix", "{name}" belongs in each of its parts.')
        if (most := max(self.concurrency, default=0)) > self.requests:
            raise BadInput(f"{self.requests} requests cannot reach a concurrency of {most}.")
        return self


class Restore(_Workload):
    kind: Literal["restore"] = "restore"
    conversations: Concurrency
    input_tokens: Tokens
    output_tokens: Tokens
    warm: bool = True
    fill_on: Url | None = None
    wake_on: Url | None = None
    migrate: bool = False
    """In a cluster, each conversation wakes on the node after the one that filled it."""

    @property
    def levels(self) -> list[Level]:
        return super().levels or [Level("c", self.conversations)]

    def waves(self, level: Level) -> list[range]:
        """Conversations wake in whole waves, and any left over stay asleep."""
        size = int(level.value)
        return [range(end - size, end) for end in range(size, self.conversations + 1, size)]

    @model_validator(mode="after")
    def _enough_conversations(self) -> Self:
        if (most := max(self.concurrency, default=0)) > self.conversations:
            raise BadInput(f"{most} of {self.conversations} conversations cannot wake.")
        return self


class Trace(_Workload):
    kind: Literal["trace"] = "trace"
    file: Text
    sha256: str | None = None
    """Filled in when a plan is read, so that signing the plan pins the trace."""
    requests: _Requests = MAX_REQUESTS
    speed: Annotated[list[_Factor], OneOrMany] = []
    time_unit: Annotated[Literal["s", "ms", "us", "ns"] | None, Lower] = None
    block_tokens: Tokens | None = None
    columns: dict[_Role, Text] = {}
    stream: bool = True
    fresh: bool = True

    @property
    def levels(self) -> list[Level]:
        return super().levels or [Level("x", each) for each in self.speed or [1]]

    @model_validator(mode="wrap")
    @classmethod
    def _known_roles(cls, given: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        """Not on the field, whose name is not that of its option, --column."""
        if isinstance(given, dict) and isinstance(given.get("columns"), dict):
            for role in given["columns"]:
                if role not in (roles := get_args(_Role)):
                    raise BadInput(f'"{role}" is no role of a column. {suggestion(role, roles)}')
        return read(given)

    @model_validator(mode="after")
    def _one_way_to_arrive(self) -> Self:
        if self.concurrency and self.speed:
            raise BadInput('give "concurrency" or "speed", not both.')
        return self


AnyWorkload = Synthetic | Restore | Trace
Workload = Annotated[AnyWorkload, Field(discriminator="kind")]
