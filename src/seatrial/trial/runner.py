"""A trial, from the plan file to signed evidence."""

import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from seatrial.errors import BadInput, explain
from seatrial.evidence import keys, rundir, signature
from seatrial.evidence.records import Environment, Evidence, Finished, Halted
from seatrial.evidence.rundir import RunDirectory
from seatrial.evidence.verdict import TrialVerdict
from seatrial.judge import cluster, trial
from seatrial.judge import gates as judging
from seatrial.measure import host, scratch, volumes
from seatrial.nodes import Lost
from seatrial.nodes.fleet import on
from seatrial.plan.reader import PlanFile
from seatrial.plan.schema import Gate, InspectGate, Plan
from seatrial.report import html
from seatrial.trial import (
    clocks,
    forecast,
    gates,
    history,
    metering,
    preflight,
    resume,
    rollback,
    state,
    undo,
    verify,
)
from seatrial.trial.context import Context, Invalid, Progress
from seatrial.trial.rig import Rig
from seatrial.trial.signals import Guard, Interrupted, interruptible
from seatrial.trial.station import Station, Stations, keeping, stations

_EVIDENCE_SPACE = 16 << 20
_MACHINE = "machine"


@dataclass(frozen=True)
class Ending:
    verdict: TrialVerdict
    bad_input: bool
    """The trial was cut short by something for the user to put right."""


def run(source: PlanFile, out: Path, progress: Progress, *, keep: bool, resumed: bool) -> Ending:
    with stations(source.plan, source.folder) as fleet, keeping(fleet, _MACHINE):
        fleet.ask(_take_machine, source.plan)
        return _run(source, out, fleet, progress, keep, resumed)


def _run(
    source: PlanFile, out: Path, fleet: Stations, progress: Progress, keep: bool, resumed: bool
) -> Ending:
    plan, key = source.plan, keys.own()
    for node, undone in fleet.ask(_clear_up_after_the_dead, state.digest(plan)).items():
        for line in undone:
            progress(on([node]) + line)
    model, approval = preflight.check(source, fleet), preflight.approval(source)
    scratch.require_space(next(it for it in [out, *out.parents] if it.exists()), _EVIDENCE_SPACE)

    directory, environment = RunDirectory(out, plan), _environment(fleet)
    if resumed:
        so_far = resume.reopen(directory, plan, environment)
    else:
        directory.begin(environment)
        if approval:
            directory.write(rundir.PLAN_SIGNATURES, approval)
        for attempt in history.earlier(plan):
            directory.record(attempt)
        so_far = rundir.load(out)
    history.note(plan, so_far.environment.started, out)
    progress(forecast.summary(plan, model))

    context = Context(plan, source.folder, fleet, directory, environment, progress)
    with context.hooks.ledgers(), interruptible() as guard:
        rig = Rig(context, model, max(so_far.requests, default=0))
        bad_input = _run_gates(rig, so_far, guard, keep)
        evidence = context.evidence()
        verdict = trial.judge(evidence)
        directory.write_json(rundir.VERDICT, verdict)
        report = verify.sealed(evidence, verdict, keys.identify(key), verify.plan_signers(out))
        directory.write(rundir.REPORT, html.render(report).encode())
        signature.seal(out, key, verify.predicate(verdict))
        history.note(
            plan, so_far.environment.started, out, (verdict, time.monotonic() - directory.origin)
        )
    return Ending(verdict, bad_input)


def _run_gates(rig: Rig, so_far: Evidence, guard: Guard, keep: bool) -> bool:
    """However they end, rolls back. Returns whether bad input ended them."""
    context, finished = rig.context, {record.gate for record in so_far.of(Finished)}
    halts: list[Halted] = []
    passed = bad_input = False
    gate = context.plan.gates[0]
    try:
        context.clocks.set()
        with context.monitor.running(context.plan.telemetry, context.rundir.origin, context.folder):
            metering.require(context)
            for gate in context.plan.gates:
                if not _passes(rig, gate, finished=gate.name in finished):
                    break
            else:
                passed = True
    except (BadInput, OSError, Invalid, Interrupted) as error:
        guard.armed = False
        bad_input = isinstance(error, BadInput | OSError) and not isinstance(error, Lost)
        halts.append(Halted(gate.name, explain(error)))
        if isinstance(error, Lost):  # That is a finding, and cannot be resumed away.
            context.rundir.note(Finished(gate.name))
    finally:
        guard.armed = False
        if not passed:
            rollback.collect_diagnostics(context)
        for failure in rollback.finish(rig, guard, passed=passed, keep=keep):
            context.progress(failure)
            halts.append(Halted(None, failure))
    for halt in halts:
        context.rundir.record(halt)
    return bad_input


def _passes(rig: Rig, gate: Gate, *, finished: bool) -> bool:
    context, plan = rig.context, rig.context.plan
    if not finished:
        context.progress(gate.name)
        if isinstance(gate, InspectGate) or cluster.is_whole(plan, context.environment):
            gates.run(rig, gate)
        context.fleet.call(time.monotonic)  # Even a node that had no part in it must be alive.
        context.rundir.record(Finished(gate.name))
    judged = judging.judge(context.evidence(), plan, gate)
    context.plan = plan.without(judged.rejected)
    context.progress(f"{gate.name}: {judged.verdict}")
    return trial.goes_on(plan.noise_only, judged.verdict)


def _take_machine(station: Station, plan: Plan) -> None:
    station.keep(_MACHINE, state.machine_taken(plan))


def _clear_up_after_the_dead(station: Station, digest: str) -> list[str]:
    """A baseline measured over another trial's leftovers would be no baseline."""
    undone: list[str] = []
    for ledger in undo.abandoned():
        if ledger.debts.digest != digest:
            left = " and ".join(step.what for step in ledger.debts.steps)
            raise BadInput(
                f'"{ledger.debts.plan}" ended with {left} in force. Run `seatrial recover`.'
            )
        if failures := undo.recover(ledger, station.shell, undone.append):
            raise BadInput("\n".join([*failures, "Put it right, then run `seatrial recover`."]))
    return undone


def _environment(fleet: Stations) -> Environment:
    """Of a cluster, it describes the first node. An inspect gate describes them all."""
    found = Environment(
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        seed=secrets.randbits(53),  # Never the same twice, or an earlier trial would warm this one.
        host=fleet.one(host.inspect),
        versions=fleet.one(host.versions),
    )
    if not fleet.is_local:
        found.nodes, found.clocks = fleet.names, clocks.offsets(fleet, time.time)
        found.kernels = len(set(fleet.call(volumes.kernel).values()))
    return found
