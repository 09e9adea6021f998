"""The shape of a plan file. Rules that span its parts are in `rules`."""

from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    model_validator,
)

from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.plan.advice import Thresholds
from seatrial.plan.cluster import Cluster, Nodes, Sharing
from seatrial.plan.cost import Cost
from seatrial.plan.probe import PathProbe, Probe
from seatrial.plan.probes import AnyProbe
from seatrial.plan.telemetry import Telemetry
from seatrial.plan.values import (
    Bytes,
    Criteria,
    Location,
    Lower,
    Name,
    OneOrMany,
    Pause,
    Seconds,
    Section,
    Text,
    Url,
    Variable,
    is_loopback,
)
from seatrial.plan.workloads import Access, AnyWorkload, Workload


class Engine(Access):
    url: Annotated[list[Url], Field(min_length=1), OneOrMany]
    start: Text | None = None
    stop: Text | None = None
    reset: Text | None = None
    ready_timeout: Seconds = 600
    nodes: Nodes | None = None

    @property
    def on_each_node(self) -> bool:
        """A loopback address is that of each node's own engine."""
        return is_loopback(self.url[0])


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

    def overlaps(self, path: str) -> bool:
        ours, theirs = PurePath(self.path), PurePath(path)
        same_kind = ours.is_absolute() == theirs.is_absolute()
        return same_kind and (ours.is_relative_to(theirs) or theirs.is_relative_to(ours))


class Arm(Section):
    env: dict[Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = {}
    check: Text | None = None
    apply: Text | None = None
    revert: Text | None = None
    nodes: Nodes | None = None
    """Where its hooks run. The first is the canary."""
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

    @property
    def serves(self) -> bool:
        """Whether it needs the engine."""
        timed = any(probe.kind == "engine" for probe in getattr(self, "probes", {}).values())
        return timed or bool(getattr(self, "workloads", None))


class InspectGate(_Gate):
    kind: Literal["inspect"]
    nodes: Nodes | None = None


class ProbeGate(_Gate):
    kind: Literal["probe"]
    probes: Annotated[dict[Name, AnyProbe], Field(min_length=1)]


class CompareGate(_Gate):
    kind: Literal["compare"]
    workloads: Annotated[list[Name], OneOrMany] = []
    probes: dict[Name, AnyProbe] = {}
    pairs: Annotated[int, Field(gt=0, le=1000)] = 6
    require_for: dict[Name, Annotated[Criteria, Field(min_length=1)]] = {}
    """For an arm named here, these stand in place of `require`."""
    on_failure: Annotated[Literal["stop", "continue"], Lower] = "stop"


class Disruption(Section):
    """A fault that a soak causes on purpose."""

    every: Seconds
    restart: bool = False
    apply: Text | None = None
    revert: Text | None = None
    nodes: Nodes | None = None
    lasts: Pause = 0
    timeout: Seconds = 600

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.restart == bool(self.apply):
            raise BadInput('give either "apply" or "restart: true".')
        if (self.restart and self.revert) or (self.lasts and not self.revert):
            raise BadInput('"lasts" goes with "revert", and "revert" with "apply".')
        return self


class SoakGate(_Gate):
    kind: Literal["soak"]
    workloads: Annotated[list[Name], Field(min_length=1), OneOrMany]
    duration: Seconds
    arm: Name | None = None
    rehearsal: bool = False
    max_gap: Seconds = 30
    disruptions: dict[Name, Disruption] = {}


Gate = Annotated[InspectGate | ProbeGate | CompareGate | SoakGate, Field(discriminator="kind")]


class Plan(Section):
    name: Text
    model: Text | None = None
    tokenizer: Text | None = None
    kv_dtype: Annotated[Dtype | None, Lower] = None
    kv_bytes_per_token: PositiveInt | None = None
    language: Annotated[Literal["en", "zh"], Lower] = "en"
    """Of the report that the trial writes."""
    hook_timeout: Seconds = 600
    limits: Criteria = []
    diagnostics: dict[Name, Text] = {}
    noise_only: bool = False
    """An A/A run, which accepts nothing."""
    cluster: Cluster | None = None
    engine: Engine | None = None
    arms: Annotated[
        dict[Name, Annotated[Arm, BeforeValidator(lambda it: it or {})]], Field(min_length=1)
    ] = {"as-found": Arm()}
    workloads: dict[Name, Workload] = {}
    telemetry: Telemetry = Telemetry()
    cost: Cost = Cost()
    advice: Thresholds = Thresholds()
    gates: Annotated[list[Gate], Field(min_length=1)]

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    @property
    def final_arm(self) -> str:
        """The last that a trial puts to the test."""
        if any(isinstance(gate, CompareGate) for gate in self.gates):
            return list(self.arms)[-1]
        named = {gate.arm for gate in self.gates if isinstance(gate, SoakGate)}
        probed = (gate.probes.values() for gate in self.gates if isinstance(gate, ProbeGate))
        named |= {probe.arm for probes in probed for probe in probes}
        return next((arm for arm in reversed(self.arms) if arm in named), self.baseline)

    @property
    def senders(self) -> list[str] | None:
        """The nodes that load comes from."""
        if self.engine and self.engine.on_each_node:
            return self.engine.nodes
        return self.cluster.senders if self.cluster else None

    def without(self, rejected: Collection[str]) -> "Plan":
        arms = {name: arm for name, arm in self.arms.items() if name not in rejected}
        return self.model_copy(update={"arms": arms})

    def against_itself(self) -> "Plan":
        """The comparisons alone, between the baseline and a second helping of it."""
        gates = [
            gate.model_copy(update={"require_for": {}, "on_failure": "stop"})
            for gate in self.gates
            if isinstance(gate, CompareGate)
        ]
        if not gates:
            raise BadInput("An A/A run needs a gate of kind compare.")
        arms = {self.baseline: self.arms[self.baseline], f"{self.baseline[:58]}-again": Arm()}
        return self.model_copy(update={"arms": arms, "gates": gates, "noise_only": True})

    def used_workloads(self) -> dict[str, AnyWorkload]:
        gates = [gate for gate in self.gates if isinstance(gate, CompareGate | SoakGate)]
        names = [name for gate in gates for name in gate.workloads]
        names += filter(None, [self.workloads[name].background for name in names])
        return {name: self.workloads[name] for name in names}

    def probes(self) -> Iterator[tuple[Location, Probe]]:
        for position, gate in enumerate(self.gates):
            for name, probe in getattr(gate, "probes", {}).items():
                yield ("gates", position, "probes", name), probe

    def disruptions(self) -> Iterator[tuple[Location, Disruption]]:
        for position, gate in enumerate(self.gates):
            for name, disruption in getattr(gate, "disruptions", {}).items():
                yield ("gates", position, "disruptions", name), disruption

    def sharing(self, path: str) -> Sharing | None:
        return self.cluster.sharing(path) if self.cluster else None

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

    def not_in_force(self, path: str, arm: str) -> list[tuple[str, Storage]]:
        """Later arms that apply something, such as a mount, and have storage at this path."""
        later = [name for name in self.arms if name not in self.stack(arm)]
        return [
            (name, storage)
            for name in later
            for storage in self.arms[name].storage or []
            if self.arms[name].apply and storage.overlaps(path)
        ]

    def device_cache(self, path: str, arm: str) -> int | None:
        caches = (it.device_cache for it in self.storage(arm) if it.overlaps(path))
        return max(filter(None, caches), default=None)

    def probe_path(self, probe: PathProbe, arm: str) -> str:
        return probe.path or self.storage(arm)[0].path

    def soak_arm(self, gate: SoakGate) -> str:
        """After a comparison it is the last arm, of a plan `without` those that were rejected."""
        earlier = self.gates[: self.gates.index(gate)]
        compared = any(isinstance(each, CompareGate) for each in earlier)
        return gate.arm or (list(self.arms)[-1] if compared else self.baseline)
