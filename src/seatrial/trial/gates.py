"""What each kind of gate does. Judging it is another's job."""

import time
from itertools import count, pairwise

from seatrial.evidence.records import Fault, Inspected, Soaked, Turn
from seatrial.judge import gates as judging
from seatrial.judge.series import Series
from seatrial.measure import host, kernel_log
from seatrial.plan.schema import CompareGate, Gate, InspectGate, ProbeGate, SoakGate
from seatrial.trial.rig import Rig


def run(rig: Rig, gate: Gate) -> None:
    match gate:
        case InspectGate():
            rig.context.rundir.record(Inspected(gate.name, rig.context.node.call(host.inspect)))
        case ProbeGate():
            _probe(rig, gate)
        case CompareGate():
            _compare(rig, gate)
        case SoakGate():
            _soak(rig, gate)


def _probe(rig: Rig, gate: ProbeGate) -> None:
    for name, probe in gate.probes.items():
        arm = probe.arm or rig.context.plan.baseline
        rig.switch(arm, serve=False)
        rig.probe(Turn(gate.name, arm), name, probe)


def _compare(rig: Rig, gate: CompareGate) -> None:
    """Each arm against the one before it, in the order A B B A, so that drift cancels."""
    evidence = rig.context.rundir.evidence
    for baseline, candidate in pairwise(rig.context.plan.arms):
        for pair in range(gate.pairs):
            for arm in (candidate, baseline) if pair % 2 else (baseline, candidate):
                turn = Turn(gate.name, arm, pair, candidate)
                rig.switch(arm, serve=bool(gate.workloads))
                for name in gate.workloads:
                    rig.load(turn, name)
                for name, probe in gate.probes.items():
                    rig.probe(turn, name, probe)
            if _spoilt(Series(evidence, gate.name, candidate)):
                return
        if judging.judge(evidence, gate, up_to=candidate).verdict != "pass":
            return


def _soak(rig: Rig, gate: SoakGate) -> None:
    """Whole cycles of the workloads, on one engine that is never restarted."""
    node, rundir, arm = rig.context.node, rig.context.rundir, rig.context.plan.soak_arm(gate)
    rig.switch(arm, serve=True)
    began, log = time.monotonic(), node.call(kernel_log.faults_since, None)
    for cycle in count():
        turn = Turn(gate.name, arm, cycle)
        for name in gate.workloads:
            rig.load(turn, name)
        if log and (log := node.call(kernel_log.faults_since, log[0])):
            for line in log[1]:
                rundir.record(Fault(turn, "kernel", line))
        if time.monotonic() - began >= gate.duration:
            break
        if cycle == 0 and _spoilt(Series(rundir.evidence, gate.name)):
            break
    rundir.record(Soaked(gate.name, time.monotonic() - began, kernel_log_read=log is not None))


def _spoilt(series: Series) -> bool:
    """Stopping early can only ever give "invalid", so it bends no statistic."""
    return not all(check.holds for check in series.checks())
