"""The verdict on a whole trial: the same function at the end of a run and in `verify`."""

from seatrial.evidence.records import Evidence, Halted, Run
from seatrial.evidence.verdict import (
    EMULATED,
    NOISE_ONLY,
    GateVerdict,
    TrialVerdict,
    Verdict,
    worst,
)
from seatrial.judge import advice, caveats, cost, gates

RULES = 1
"""Rises whenever the same records could be judged differently."""


def judge(evidence: Evidence) -> TrialVerdict:
    plan, judged = evidence.plan, list[GateVerdict]()
    verdict: Verdict = "pass"
    for gate in plan.gates:
        if goes_on(plan.noise_only, verdict):
            judged.append(gates.judge(evidence, plan, gate))
            verdict = worst([verdict, judged[-1].verdict or "invalid"])
            plan = plan.without(judged[-1].rejected)
        else:
            judged.append(GateVerdict(name=gate.name, kind=gate.kind, verdict=None))
    problems = [halted.reason for halted in evidence.of(Halted) if halted.gate is None]
    metrics: dict[str, float] = {}
    for each in judged:
        metrics |= {name: value for name, value in each.metrics.items() if name not in metrics}
    emulated = any(run.server.emulated for run in evidence.of(Run))
    found = TrialVerdict(
        name=plan.name,
        verdict="invalid" if problems and verdict == "pass" else verdict,
        rules=RULES,
        labels=[EMULATED] * emulated + [NOISE_ONLY] * plan.noise_only,
        history=list(caveats.of_history(evidence)),
        problems=problems,
        metrics=metrics,
        gates=judged,
    )
    cost.qualify(evidence, found)
    found.cost, found.advice = cost.account(evidence, found), advice.advise(evidence, found)
    found.metrics = cost.metrics(found.cost) | metrics
    return found


def goes_on(noise_only: bool, verdict: Verdict | None) -> bool:
    return verdict == "pass" or (noise_only and verdict == "inconclusive")
