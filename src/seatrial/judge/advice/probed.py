"""What a trial's probes found, in whichever gate, for a workload to be held against."""

from collections.abc import Iterator
from dataclasses import dataclass

from seatrial.evidence.records import Evidence, Probed
from seatrial.judge.samples import Tally
from seatrial.judge.series import Series
from seatrial.plan.probe import PathProbe
from seatrial.plan.schema import Storage
from seatrial.plan.targets import sources


@dataclass(frozen=True)
class Measured:
    values: dict[str, float]
    path: str
    nodes: set[str]
    devices: set[str]
    """As the first node numbers them, like those of a wake."""
    storage: list[Storage]
    """What its arm has at that path. Under another arm, something else may be mounted there."""


def of_kind(evidence: Evidence, kind: str) -> Iterator[Measured]:
    plan, records = evidence.plan, evidence.of(Probed)
    for gate in plan.gates:
        for source in sources(plan, gate):
            if (
                source.scope != "probe"
                or (probe := getattr(gate, "probes", {})[source.name]).kind != kind
            ):
                continue
            own = [it for it in records if (it.turn.gate, it.name) == (gate.name, source.name)]
            for candidate, arm in dict.fromkeys((it.turn.candidate, it.turn.arm) for it in own):
                path = plan.probe_path(probe, arm) if isinstance(probe, PathProbe) else ""
                ours = [it for it in own if it.turn.arm == arm]
                nodes = {it.node for it in ours if it.node}
                colds = (it.result.cold for it in ours if it.node == ours[0].node)
                devices = {it.id for cold in colds if cold for it in cold.reads.devices.values()}
                storage = [it for it in plan.storage(arm) if it.overlaps(path)]
                for sample in Series(evidence, plan, gate.name, candidate).samples(source, arm):
                    if isinstance(sample, Tally):
                        yield Measured(sample.values, path, nodes, devices, storage)
