"""The shape of a plan file. Rules that span its parts are in `rules`."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    model_validator,
)

from seatrial import units
from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.units import Unit

MAX_CONCURRENCY = 50_000
MAX_TOKENS = 10_000_000


def _quantity(unit: Unit, kind: type[int] | type[float]) -> BeforeValidator:
    """A plan file gives text with a unit. The copy in the evidence gives base units."""
    return BeforeValidator(lambda it: kind(units.parse(it, unit)) if isinstance(it, str) else it)


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", text):
        raise BadInput(f'the name "{text}" may have only letters, digits, "-" and "_", up to 64.')
    return text


def _text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise BadInput("this must be text, and not empty.")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[^\s=\0]+", text):
        raise BadInput(f'"{text}" cannot be the name of an environment variable.')
    return text


def check_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        sound = parts.scheme == "http" and parts.hostname and parts.port != -1
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", text):
        raise BadInput(f'"{text}" is not a plain HTTP address, such as http://127.0.0.1:8000.')
    if parts.username or parts.query:
        raise BadInput("the URL must not carry a login or a query. Set SEATRIAL_API_KEY instead.")
    return text


_OneOrMany = BeforeValidator(lambda it: it if isinstance(it, list) else [it])
_Lower = BeforeValidator(lambda it: it.lower() if isinstance(it, str) else it)
Seconds = Annotated[float, Field(gt=0, le=366 * 86400), _quantity(Unit.SECONDS, float)]
Bytes = Annotated[int, Field(gt=0), _quantity(Unit.BYTES, int)]
Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, AfterValidator(_text)]
Concurrency = Annotated[int, Field(gt=0, le=MAX_CONCURRENCY)]
Tokens = Annotated[int, Field(gt=0, le=MAX_TOKENS)]
Criteria = Annotated[list[str], _OneOrMany]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Engine(Section):
    url: Annotated[list[Annotated[str, AfterValidator(check_url)]], Field(min_length=1), _OneOrMany]
    start: Text | None = None
    stop: Text | None = None
    reset: Text | None = None
    ready_timeout: Seconds = 600


class Storage(Section):
    path: Text
    transport: Annotated[Text | None, _Lower] = None
    device_cache: Bytes | None = None
    any_reader: bool = False
    """Count the device's reads even if the engine's own processes did not make them."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Arm(Section):
    env: dict[
        Annotated[str, AfterValidator(_variable)], Annotated[str, Field(pattern=r"^[^\x00]*$")]
    ] = {}
    check: Text | None = None
    apply: Text | None = None
    revert: Text | None = None
    storage: Annotated[list[Storage], _OneOrMany] | None = None

    @model_validator(mode="after")
    def _can_be_undone(self) -> Self:
        if bool(self.apply) != bool(self.revert):
            raise BadInput('"apply" and "revert" go together, so that every change can be undone.')
        return self


class _Workload(Section):
    input_tokens: Tokens
    output_tokens: Tokens
    concurrency: Annotated[list[Concurrency], _OneOrMany] = []
    api: Annotated[Literal["completions", "chat"], _Lower] = "completions"
    timeout: Seconds = 1800

    @model_validator(mode="after")
    def _distinct_levels(self) -> Self:
        if len(set(self.concurrency)) < len(self.concurrency):
            raise BadInput('"concurrency" lists a level twice.')
        return self


class Synthetic(_Workload):
    kind: Literal["synthetic"] = "synthetic"
    requests: Annotated[int, Field(gt=0, le=10_000_000)]

    @property
    def levels(self) -> list[int]:
        return self.concurrency or [1]

    def requests_at(self, level: int) -> int:
        return self.requests


class Restore(_Workload):
    kind: Literal["restore"] = "restore"
    conversations: Concurrency

    @property
    def levels(self) -> list[int]:
        return self.concurrency or [self.conversations]

    def requests_at(self, level: int) -> int:
        """Conversations wake in whole waves, and any left over stay asleep."""
        return self.conversations // level * level

    @model_validator(mode="after")
    def _enough_conversations(self) -> Self:
        if max(self.levels) > self.conversations:
            raise BadInput(f"{max(self.levels)} of {self.conversations} conversations cannot wake.")
        return self


class StorageProbe(Section):
    kind: Literal["storage"] = "storage"
    path: Text | None = None
    """Without one, the first storage path of the arm."""
    arm: Name | None = None
    size: Annotated[Bytes, Field(ge=1 << 20)] = 10**9
    duration: Seconds = 5


Workload = Annotated[Synthetic | Restore, Field(discriminator="kind")]


class _Gate(Section):
    name: Text
    require: Annotated[Criteria, Field(min_length=1)]
    observe: Criteria = []
    """Judged and shown like `require`, with no say in the verdict."""


class InspectGate(_Gate):
    kind: Literal["inspect"]


class ProbeGate(_Gate):
    kind: Literal["probe"]
    probes: Annotated[dict[Name, StorageProbe], Field(min_length=1)]


class CompareGate(_Gate):
    kind: Literal["compare"]
    workloads: Annotated[list[Name], _OneOrMany] = []
    probes: dict[Name, StorageProbe] = {}
    pairs: Annotated[int, Field(gt=0, le=1000)] = 6


class SoakGate(_Gate):
    kind: Literal["soak"]
    workloads: Annotated[list[Name], Field(min_length=1), _OneOrMany]
    duration: Seconds
    arm: Name | None = None
    rehearsal: bool = False


Gate = Annotated[InspectGate | ProbeGate | CompareGate | SoakGate, Field(discriminator="kind")]


class Plan(Section):
    name: Text
    model: Text | None = None
    tokenizer: Text | None = None
    kv_dtype: Annotated[Dtype | None, _Lower] = None
    kv_bytes_per_token: PositiveInt | None = None
    hook_timeout: Seconds = 600
    engine: Engine | None = None
    arms: Annotated[
        dict[Name, Annotated[Arm, BeforeValidator(lambda it: it or {})]], Field(min_length=1)
    ] = {"as-found": Arm()}
    workloads: dict[Name, Workload] = {}
    gates: Annotated[list[Gate], Field(min_length=1)]

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    def stack(self, arm: str) -> list[str]:
        """The arms whose changes are in force on `arm`: itself and all before it."""
        names = list(self.arms)
        return names[: names.index(arm) + 1]

    def env(self, arm: str) -> dict[str, str]:
        return {key: it for name in self.stack(arm) for key, it in self.arms[name].env.items()}

    def storage(self, arm: str) -> list[Storage]:
        """Inherited along with the env that points the engine at it."""
        declared = (self.arms[name].storage for name in reversed(self.stack(arm)))
        return next((storage for storage in declared if storage is not None), [])

    def probe_path(self, probe: StorageProbe, arm: str) -> str:
        return probe.path or self.storage(arm)[0].path

    def soak_arm(self, gate: SoakGate) -> str:
        """A comparison passes only if every arm does, so after one it is the last arm."""
        earlier = self.gates[: self.gates.index(gate)]
        compared = any(isinstance(each, CompareGate) for each in earlier)
        return gate.arm or (list(self.arms)[-1] if compared else self.baseline)
