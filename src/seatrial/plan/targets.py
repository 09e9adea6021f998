"""Works out which measurements a criterion speaks of."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from seatrial.errors import BadInput, suggestion
from seatrial.metrics import HOST, LOAD, SOAK, Catalogue, Metric
from seatrial.plan import criteria
from seatrial.plan.criteria import Criterion, Limit
from seatrial.plan.schema import CompareGate, Gate, InspectGate, Plan, ProbeGate, SoakGate


@dataclass(frozen=True)
class Source:
    """One thing that a gate measures: a probe, a workload at one level, or the gate as a whole."""

    scope: Literal["host", "probe", "load", "soak"]
    catalogue: Catalogue = field(compare=False)
    name: str = ""
    level: int | None = None
    one_of_many: bool = False

    def label(self, metric: str = "") -> str:
        level = f"c{self.level}" if self.one_of_many else ""
        return ".".join(filter(None, [self.name, level, metric]))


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
    found = [Source("host", HOST)] if isinstance(gate, InspectGate) else []
    if isinstance(gate, CompareGate | SoakGate):
        for name in gate.workloads:
            levels = plan.workloads[name].levels
            found += [Source("load", LOAD, name, level, len(levels) > 1) for level in levels]
    if isinstance(gate, CompareGate | ProbeGate):
        found += [Source("probe", probe.catalogue(), name) for name, probe in gate.probes.items()]
    return [*found, Source("soak", SOAK)] if isinstance(gate, SoakGate) else found


def targets(plan: Plan, gate: Gate, text: str) -> list[Target]:
    """A criterion that leaves out the level, or the workload too, holds for every one."""
    criterion = criteria.parse(text)
    needs = {"improves": CompareGate, "worsens": CompareGate, "drifts": SoakGate}.get(
        criterion.verb
    )
    if needs and not isinstance(gate, needs):
        kind = "soak" if needs is SoakGate else "compare"
        raise BadInput(f'"{criterion.verb}" needs a gate of kind {kind}, not {gate.kind}.')
    measured = sources(plan, gate)
    found = [
        Target(criterion, source, metric, criteria.limit(criterion, metric))
        for source in measured
        if (metric := _metric(criterion.subject, source))
    ]
    if not found:
        raise BadInput(_unknown(criterion.subject, measured))
    return found


def _metric(subject: str, source: Source) -> Metric | None:
    for prefix in (f"{source.name}.c{source.level}.", f"{source.name}.", ""):
        named = subject.lower().startswith(prefix.lower())
        if named and (metric := source.catalogue.find(subject[len(prefix) :].lower())):
            return metric
    return None


def _unknown(subject: str, measured: list[Source]) -> str:
    with_level = re.search(r"\.c[0-9]+\.", subject)
    known = [
        (source if with_level else replace(source, one_of_many=False)).label(metric.name)
        for source in measured
        for metric in source.catalogue.usual
    ]
    return f'unknown metric "{subject}". {suggestion(subject, known)}'
