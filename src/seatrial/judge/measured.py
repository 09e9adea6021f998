"""All that a trial measured, step by step, for the cost and the advice to go through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from seatrial.evidence.records import Evidence
from seatrial.evidence.verdict import GateVerdict, TrialVerdict
from seatrial.judge import samples
from seatrial.judge.samples import Load
from seatrial.judge.series import Series
from seatrial.plan.schema import CompareGate, SoakGate
from seatrial.plan.targets import Source, sources


@dataclass(frozen=True)
class Step:
    """A soak, or one arm of a comparison against its baseline."""

    series: Series
    gate: CompareGate | SoakGate
    judged: GateVerdict
    sources: list[Source]
    arms: list[str]
    """The baseline, if there is one, and then the arm on trial."""

    @property
    def passed(self) -> bool:
        ours = [it for it in self.judged.results if it.required and it.arm == self.arms[-1]]
        sound = bool(ours) and self.judged.verdict != "invalid"
        return sound and all(result.verdict == "pass" for result in ours)

    def wholes(self) -> Iterator[tuple[Source, str, Load]]:
        """Each workload's runs on each arm, pooled. A warm wake is only shown, and is left out."""
        for source in self.sources:
            for arm in self.arms if (source.scope, source.phase) == ("load", "measure") else []:
                if loads := self.series.loads(source, arm):
                    # Nothing here needs a percentile, and merging a soak's takes seconds.
                    bare = [replace(it, timings={}, doubted={}) for it in loads]
                    yield source, arm, samples.merge(bare)


def steps(evidence: Evidence, verdict: TrialVerdict) -> Iterator[Step]:
    plan = evidence.plan
    for gate, judged in zip(plan.gates, verdict.gates, strict=True):
        if isinstance(gate, SoakGate) and judged.verdict:
            series = Series(evidence, plan, gate.name)
            yield Step(series, gate, judged, sources(plan, gate), [plan.soak_arm(gate)])
        elif isinstance(gate, CompareGate) and judged.verdict:
            for arm in list(plan.arms)[1:]:
                series = Series(evidence, plan, gate.name, arm)
                yield Step(series, gate, judged, sources(plan, gate), plan.stack(arm)[-2:])
                plan = plan.without({arm} & set(judged.rejected))
