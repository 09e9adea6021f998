"""The verdict on a whole trial: the same function at the end of a run and in `verify`."""

from seatrial.evidence.records import Evidence, Halted, Run
from seatrial.evidence.verdict import GateVerdict, TrialVerdict, Verdict
from seatrial.judge import gates

RULES = 1
"""Rises whenever the same records could be judged differently."""

EMULATED = "emulated accelerator"


def judge(evidence: Evidence) -> TrialVerdict:
    verdict: Verdict = "pass"
    judged = []
    for gate in evidence.plan.gates:
        if verdict == "pass":
            judged.append(gates.judge(evidence, gate))
            verdict = judged[-1].verdict or "invalid"
        else:
            judged.append(GateVerdict(name=gate.name, kind=gate.kind, verdict=None))
    problems = [halted.reason for halted in evidence.of(Halted) if halted.gate is None]
    metrics: dict[str, float] = {}
    for each in judged:
        metrics |= {name: value for name, value in each.metrics.items() if name not in metrics}
    return TrialVerdict(
        name=evidence.plan.name,
        verdict="invalid" if problems and verdict == "pass" else verdict,
        rules=RULES,
        labels=[EMULATED] if any(run.server.emulated for run in evidence.of(Run)) else [],
        problems=problems,
        metrics=metrics,
        gates=judged,
    )
