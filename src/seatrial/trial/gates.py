"""What each kind of gate does. Judging it is another's job."""

import time
from contextlib import suppress

from seatrial.evidence.records import Inspected, Turn
from seatrial.judge import gates as judging
from seatrial.judge.series import Series
from seatrial.measure import host
from seatrial.plan.schema import CompareGate, Gate, InspectGate, ProbeGate, SoakGate
from seatrial.trial import metering, rollback, soak
from seatrial.trial.loading import Round
from seatrial.trial.rig import Rig
from seatrial.trial.watch import Tripped, Watch
from seatrial.units import Unit, show


def run(rig: Rig, gate: Gate) -> None:
    match gate:
        case InspectGate():
            found = rig.context.nodes(gate.nodes).call(host.inspect)
            rig.context.rundir.record(*(Inspected(gate.name, it, n) for n, it in found.items()))
        case ProbeGate():
            _probe(rig, gate)
        case CompareGate():
            _compare(rig, gate)
        case SoakGate():
            with suppress(Tripped):
                soak.run(rig, gate)
            metering.catch_up(rig.context)


def _probe(rig: Rig, gate: ProbeGate) -> None:
    for name, probe in gate.probes.items():
        arm = probe.arm or rig.context.plan.baseline
        rig.switch(arm, serve=False)
        rig.probe(Turn(gate.name, arm), name, probe)


def _compare(rig: Rig, gate: CompareGate) -> None:
    """Each arm against the last that passed."""
    context = rig.context
    for candidate in list(context.plan.arms)[1:]:
        with suppress(Tripped):
            _pairs(rig, gate, context.plan.stack(candidate)[-2], candidate)
        verdict = judging.step(context.evidence(), context.plan, gate, candidate).verdict()
        if not judging.goes_on(gate, verdict):
            return
        if verdict != "pass":
            context.progress(f'  "{candidate}" is rejected: {verdict}')
            rollback.collect_diagnostics(context, f"{candidate}-")
            rig.stop_engine()
            context.plan = context.plan.without([candidate])


def _pairs(rig: Rig, gate: CompareGate, baseline: str, candidate: str) -> None:
    """In the order A B B A, so that drift cancels."""
    context, watch, began = rig.context, Watch(rig), time.monotonic()
    for pair in range(gate.pairs):
        for arm in (candidate, baseline) if pair % 2 else (baseline, candidate):
            turn = Turn(gate.name, arm, pair, candidate)
            rig.switch(arm, serve=bool(gate.workloads))
            for name in gate.workloads:
                Round(rig, watch, turn, name).run()
            for name, probe in gate.probes.items():
                rig.probe(turn, name, probe)

        metering.catch_up(context)
        # Stopping early can only ever give "invalid", so it bends no statistic.
        series = Series(context.evidence(), context.plan, gate.name, candidate)
        unread = judging.sheet_for(context.plan, gate, candidate).unread(series, candidate)
        if not all(check.holds for check in [*series.checks(), *series.kv_checks(), *unread]):
            return
        if pair == 0 and gate.pairs > 1:
            left = show((time.monotonic() - began) * (gate.pairs - 1), Unit.SECONDS)
            context.progress(f'  the other pairs for "{candidate}" will take about {left}')
