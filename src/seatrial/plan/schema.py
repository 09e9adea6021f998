"""The shape of a plan file. Rules that span its parts are in `rules`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.plan.probe import PathProbe
from seatrial.plan.probes import AnyProbe
from seatrial.plan.values import (
    Bytes,
    Criteria,
    Lower,
    Name,
    OneOrMany,
    Seconds,
    Section,
    Text,
    Url,
    Variable,
)
from seatrial.plan.workloads import Workload


class Engine(Section):
    url: Annotated[list[Url], Field(min_length=1), OneOrMany]
    start: Text | None = None
    stop: Text | None = None
    reset: Text | None = None
    ready_timeout: Seconds = 600


class Storage(Section):
    path: Text
    transport: Annotated[Text | None, Lower] = None
    device_cache: Bytes | None = None
    any_reader: bool = False
    """Count the device's reads even if the engine's own processes did not make them."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Arm(Section):
    env: dict[Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = {}
    check: Text | None = None
    apply: Text | None = None
    revert: Text | None = None
    storage: Annotated[list[Storage], OneOrMany] | None = None

    @model_validator(mode="after")
    def _can_be_undone(self) -> Self:
        if bool(self.apply) != bool(self.revert):
            raise BadInput('"apply" and "revert" go together, so that every change can be undone.')
        return self


class _Gate(Section):
    name: Text
    require: Annotated[Criteria, Field(min_length=1)]
    observe: Criteria = []
    """Judged and shown like `require`, with no say in the verdict."""


class InspectGate(_Gate):
    kind: Literal["inspect"]


class ProbeGate(_Gate):
    kind: Literal["probe"]
    probes: Annotated[dict[Name, AnyProbe], Field(min_length=1)]


class CompareGate(_Gate):
    kind: Literal["compare"]
    workloads: Annotated[list[Name], OneOrMany] = []
    probes: dict[Name, AnyProbe] = {}
    pairs: Annotated[int, Field(gt=0, le=1000)] = 6


class SoakGate(_Gate):
    kind: Literal["soak"]
    workloads: Annotated[list[Name], Field(min_length=1), OneOrMany]
    duration: Seconds
    arm: Name | None = None
    rehearsal: bool = False


Gate = Annotated[InspectGate | ProbeGate | CompareGate | SoakGate, Field(discriminator="kind")]


class Plan(Section):
    name: Text
    model: Text | None = None
    tokenizer: Text | None = None
    kv_dtype: Annotated[Dtype | None, Lower] = None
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

    def probe_path(self, probe: PathProbe, arm: str) -> str:
        return probe.path or self.storage(arm)[0].path

    def soak_arm(self, gate: SoakGate) -> str:
        """A comparison passes only if every arm does, so after one it is the last arm."""
        earlier = self.gates[: self.gates.index(gate)]
        compared = any(isinstance(each, CompareGate) for each in earlier)
        return gate.arm or (list(self.arms)[-1] if compared else self.baseline)
