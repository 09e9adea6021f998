"""Works out which measurements a criterion speaks of."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from seatrial.errors import BadInput, suggestion
from seatrial.metrics import CYCLES, HOST, LIVE, LOAD, SOAK, Catalogue, Metric
from seatrial.metrics.cluster import Across
from seatrial.metrics.load import Timed
from seatrial.plan import criteria
from seatrial.plan.cluster import scales
from seatrial.plan.criteria import Criterion, Limit
from seatrial.plan.probe import Probe
from seatrial.plan.probes import KINDS
from seatrial.plan.schema import CompareGate, Gate, InspectGate, Plan, ProbeGate, SoakGate
from seatrial.plan.workloads import Level, Restore

ANY = Timed(
    *LOAD.usual, *(it for kind in KINDS for it in kind.model_construct(kind="").catalogue().usual)
)
"""What a table of results made elsewhere may hold."""


@dataclass(frozen=True)
class Source:
    """One thing that a gate measures: a probe, a workload at one level, or the gate as a whole."""

    scope: Literal["host", "probe", "load", "soak"]
    catalogue: Catalogue = field(compare=False)
    name: str = ""
    level: Level | None = None
    one_of_many: bool = False
    phase: Literal["measure", "warm"] = "measure"

    def label(self, metric: str = "", *, with_level: bool | None = None) -> str:
        shown = self.one_of_many if with_level is None else with_level
        level = str(self.level) if shown and self.level else ""
        return ".".join(filter(None, [self.name, level, "warm" * (self.phase == "warm"), metric]))


@dataclass(frozen=True)
class Target:
    criterion: Criterion
    source: Source
    metric: Metric
    limit: Limit

    @property
    def name(self) -> str:
        return self.source.label(self.metric.name)


def sources(plan: Plan, gate: Gate) -> list[Source]:
    if isinstance(gate, InspectGate):
        return [Source("host", Across(HOST, totals=True) if plan.cluster else HOST)]
    found = []
    if isinstance(gate, CompareGate | SoakGate):
        for name in gate.workloads:
            workload = plan.workloads[name]
            catalogue, many = (
                CYCLES if isinstance(gate, SoakGate) else LOAD,
                len(workload.levels) > 1,
            )
            runs = [Source("load", catalogue, name, level, many) for level in workload.levels]
            warm = isinstance(workload, Restore) and workload.warm
            found += runs + [replace(run, phase="warm") for run in runs if warm]
    if isinstance(gate, CompareGate | ProbeGate):
        found += [Source("probe", _of(plan, gate, it), name) for name, it in gate.probes.items()]
    return [*found, Source("soak", SOAK)] if isinstance(gate, SoakGate) else found


def _of(plan: Plan, gate: Gate, probe: Probe) -> Catalogue:
    if not plan.cluster or probe.kind == "engine":
        return probe.catalogue()
    sizes = scales(plan.cluster.count) if isinstance(gate, ProbeGate) else []
    return Across(probe.catalogue(), totals=probe.kind == "storage", scales=tuple(sizes))


def targets(plan: Plan, gate: Gate, text: str) -> list[Target]:
    """A criterion that leaves out the level, or the workload too, holds for every one."""
    criterion = criteria.parse(text)
    needs = {"improves": CompareGate, "worsens": CompareGate, "drifts": SoakGate}.get(
        criterion.verb
    )
    if needs and not isinstance(gate, needs):
        kind = "soak" if needs is SoakGate else "compare"
        raise BadInput(f'"{criterion.verb}" needs a gate of kind {kind}, not {gate.kind}.')
    return among(sources(plan, gate), criterion)


def live_limit(text: str) -> Target:
    criterion = criteria.parse(text)
    if criterion.verb != "is" or not criterion.operator.startswith("<"):
        raise BadInput('a live limit is a ceiling, such as "error_rate <= 20%".')
    return among([Source("load", LIVE)], criterion)[0]


def among(measured: list[Source], criterion: Criterion) -> list[Target]:
    found = [
        Target(criterion, source, metric, criteria.limit(criterion, metric))
        for source in measured
        if (metric := _metric(criterion.subject.lower(), source))
    ]
    if not found:
        raise BadInput(_unknown(criterion.subject, measured))
    return found


def _metric(subject: str, source: Source) -> Metric | None:
    labels = [source.label(with_level=shown) for shown in (True, False)]
    for label in [*labels, replace(source, name="").label(with_level=False)]:
        prefix = f"{label.lower()}." if label else ""
        if subject.startswith(prefix) and (metric := source.catalogue.find(subject[len(prefix) :])):
            return metric
    return None


def _unknown(subject: str, measured: list[Source]) -> str:
    with_level = bool(re.search(r"(^|\.)[crx][0-9.]+\.", subject))
    known = [
        source.label(metric.name, with_level=with_level)
        for source in measured
        for metric in source.catalogue.usual
    ]
    return f'unknown metric "{subject}". {suggestion(subject, known)}'
