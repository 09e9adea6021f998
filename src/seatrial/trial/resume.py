"""Takes up an interrupted trial at the gate where it stopped."""

from datetime import datetime
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.evidence import rundir, signature
from seatrial.evidence.records import Environment, Evidence, Fault, Finished, Resumed
from seatrial.evidence.rundir import RunDirectory
from seatrial.judge import trial
from seatrial.phrase import some
from seatrial.plan.schema import Plan
from seatrial.trial import history


def latest(plan: Plan) -> Path:
    attempts = [entry for entry in history.entries(plan) if entry.noise_only == plan.noise_only]
    if not attempts:
        raise BadInput(f'"{plan.name}" has not been run here. Name its folder with --out.')
    return Path(attempts[-1].directory)


def reopen(directory: RunDirectory, plan: Plan, now: Environment) -> Evidence:
    """Only an interruption can be resumed. To run a verdict again is a new attempt."""
    path = directory.path
    evidence = rundir.load(path)
    if (path / signature.MANIFEST).exists():
        for fault in signature.check(path).faults:
            raise BadInput(f"{path} cannot be resumed: {fault}")
    if (path / rundir.PLAN).read_bytes() != rundir.plan_json(plan):
        raise BadInput(f"The plan has changed since {path} began. Start a new trial.")
    if (was := evidence.environment.host.name) != now.host.name:
        raise BadInput(f"{path} began on {was}, and must go on there.")
    if (were := evidence.environment.nodes) != now.nodes:
        raise BadInput(f"{path} began on {some(were)}, and must go on with the same nodes.")

    finished = {record.gate for record in evidence.of(Finished)}
    faulted = {fault.turn.gate for fault in evidence.of(Fault) if not fault.planned}
    unfinished = None
    for gate in trial.judge(evidence).gates:
        failed = any(result.required and result.verdict != "pass" for result in gate.results)
        if gate.name not in finished | faulted and not (failed or gate.rejected):
            unfinished = gate.name
            break
        if gate.name not in finished or not trial.goes_on(plan.noise_only, gate.verdict):
            raise BadInput(f'"{gate.name}" has its verdict, which stands. Start a new trial.')
    if unfinished is None and (path / signature.MANIFEST).exists():
        raise BadInput(f"{path} is finished, so there is nothing to resume.")

    first, second = (datetime.fromisoformat(it.started) for it in (evidence.environment, now))
    last = max((record.at for record in evidence.journal), default=0)
    directory.reopen(max(last, (second - first).total_seconds()))
    directory.record(Resumed(unfinished, now))
    return rundir.load(path)
