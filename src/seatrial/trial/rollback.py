"""The end of a trial: diagnostics, then the undoing, then proof that the baseline works."""

from contextlib import suppress
from pathlib import Path

from seatrial.errors import BadInput, explain
from seatrial.evidence.records import Step
from seatrial.measure import host, kernel_log
from seatrial.trial.context import Context, Invalid
from seatrial.trial.rig import Rig
from seatrial.trial.signals import Guard, Interrupted
from seatrial.trial.station import Station


def collect_diagnostics(context: Context, prefix: str = "") -> None:
    """Before the revert, which may destroy what they would show."""
    commands, env = context.plan.diagnostics, context.env(context.plan.baseline)
    found = context.fleet.attempt(_snapshot)
    texts = {node: it for node, it in found.items() if not isinstance(it, Exception)}
    with suppress(BadInput, OSError):
        for name, line in commands.items():
            outcomes = context.hooks.attempt(context.fleet.only(texts), "capture", line, env)
            for node, outcome in outcomes.items():
                texts[node][name] = outcome.output
    with suppress(OSError):
        for node, own in texts.items():
            for name, text in own.items():
                path = Path("diagnostics", node, f"{prefix}{name}.txt")
                context.rundir.append_text(str(path), text)


def _snapshot(station: Station) -> dict[str, str]:
    found = host.snapshot() | {"kernel": kernel_log.tail()}
    return {name: station.redact(text) for name, text in found.items()}


def finish(rig: Rig, guard: Guard, *, passed: bool, keep: bool) -> list[str]:
    """Leaves the machine as it was found, or with `keep` on the last arm that passed.

    Returns what went wrong.
    """
    context, failures = rig.context, []
    try:
        if passed and keep:
            rig.switch(context.plan.final_arm, serve=False)
            context.hooks.forgive()
        elif not passed and _can_check_baseline(rig):
            _check_baseline(rig, guard)
    except (BadInput, OSError, Invalid, Interrupted) as error:
        lead = "" if passed else "THE BASELINE WAS NOT SEEN TO BE HEALTHY. "
        failures.append(lead + explain(error))
    finally:
        guard.armed = False
        with suppress(BadInput, OSError):  # Its "stop" stays owed, and is tried again.
            rig.stop_engine()
        where = "." if context.fleet.is_local else " on each of those nodes."
        if left := context.hooks.undo_all():
            failures = [*left, "Put it right, then run `seatrial recover`" + where]
    return failures


def _check_baseline(rig: Rig, guard: Guard) -> None:
    context, baseline = rig.context, rig.context.plan.baseline
    rig.stop_engine()
    for debt in context.hooks.debts[::-1]:
        if not rig.changes.owns(debt):
            context.hooks.undo(debt)
    rig.switch(baseline, serve=False)
    context.progress("Checking that the baseline is healthy")
    guard.armed = True  # A large model is slow to start, and all that matters has been undone.
    rig.switch(baseline, serve=True)
    context.rundir.note(Step("healthy", baseline, "one request to each endpoint", 0))


def _can_check_baseline(rig: Rig) -> bool:
    """There is no point unless it worked before, and something has been changed since."""
    plan = rig.context.plan
    changed = any(arm.apply for arm in list(plan.arms.values())[1:])
    disrupted = any(getattr(gate, "disruptions", None) for gate in plan.gates)
    return plan.baseline in rig.has_served and (changed or disrupted)
