"""From a trial's evidence to what to do next."""

from seatrial.evidence.advice import Advice, Finding
from seatrial.evidence.records import Evidence
from seatrial.evidence.verdict import TrialVerdict
from seatrial.judge import measured
from seatrial.judge.advice import bottlenecks, cache, layout, split
from seatrial.judge.advice.case import Case
from seatrial.phrase import Phrase

_RULES = (bottlenecks.resources, cache.findings, bottlenecks.idle_cards)


def advise(evidence: Evidence, verdict: TrialVerdict) -> Advice:
    steps = list(measured.steps(evidence, verdict))
    every = [Case(step, *whole) for step in steps for whole in step.wholes()]
    # An arm in the middle is measured twice, and its own step speaks for it.
    cases = list(
        {
            (it.step.series.gate, it.source, it.arm): it
            for it in reversed(every)
            if it.load.totals["waiting"] > 0 and it.load.seconds
        }.values()
    )[::-1]
    if not cases:
        return Advice()
    splits = list(map(split.of, cases))

    # What held a baseline back is history once another arm has been tried in its place.
    tried = {it.arm for it in cases}
    rejected = {arm for gate in verdict.gates for arm in gate.rejected}
    past = {it.arms[0] for it in steps if len(it.arms) == 2 and it.arms[1] in tried - rejected}
    ranked = []
    for case, parts in zip(cases, splits, strict=True):
        for rule in (bottlenecks.client, *(() if case.arm in past else _RULES)):
            for rank, finding in rule(case, parts):
                finding.arm, finding.workload = case.arm, parts.workload
                if case.step.judged.verdict == "invalid" and rule is not bottlenecks.client:
                    finding.evidence.append(_doubt(parts.gate))
                ranked.append((rank, finding))
    findings: dict[tuple[str, str | None], Finding] = {}
    for _, finding in sorted(ranked, key=lambda it: -it[0]):
        findings.setdefault((finding.rule, finding.arm), finding)
    fitting = layout.choose(cases)
    unsound = {it.step.series.gate: 0 for it in cases if it.step.judged.verdict == "invalid"}
    fitting.evidence += map(_doubt, unsound)
    return Advice(findings=list(findings.values()), splits=splits, layout=fitting)


def _doubt(gate: str) -> Phrase:
    return Phrase('"{gate}" is invalid, so this is a lead and no proof.', gate=gate)
