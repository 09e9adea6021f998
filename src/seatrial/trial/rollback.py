"""The end of a trial: diagnostics, then the undoing, then proof that the baseline works."""

from contextlib import suppress

from seatrial.errors import BadInput, explain
from seatrial.evidence.records import Step
from seatrial.measure import host, kernel_log
from seatrial.trial.context import Context, Invalid
from seatrial.trial.rig import Rig
from seatrial.trial.signals import Guard, Interrupted


def collect_diagnostics(context: Context, prefix: str = "") -> None:
    """Before the revert, which may destroy what they would show."""
    with suppress(OSError):
        found = context.node.call(host.snapshot) | {"kernel": context.node.call(kernel_log.tail)}
        for name, line in context.plan.diagnostics.items():
            found[name] = context.try_hook(
                "capture", line, context.env(context.plan.baseline)
            ).output
        for name, text in found.items():
            context.rundir.append_text(f"diagnostics/{prefix}{name}.txt", text)


def finish(rig: Rig, guard: Guard, *, passed: bool, keep: bool) -> list[str]:
    """Leaves the machine as it was found, or with `keep` on the last arm that passed.

    Returns what went wrong.
    """
    context, failures = rig.context, []
    try:
        if passed and keep:
            rig.switch(context.plan.final_arm, serve=False)
            context.ledger.forgive()
        elif not passed and _can_check_baseline(rig):
            _check_baseline(rig, guard)
    except (BadInput, OSError, Invalid, Interrupted) as error:
        lead = "" if passed else "THE BASELINE WAS NOT SEEN TO BE HEALTHY. "
        failures.append(lead + explain(error))
    finally:
        guard.armed = False
        with suppress(BadInput, OSError):  # Its "stop" stays in the ledger, and is tried again.
            rig.stop_engine()
        if left := context.ledger.undo_all(context.undoer):
            failures = [*left, "Put it right, then run `seatrial recover`."]
    return failures


def _check_baseline(rig: Rig, guard: Guard) -> None:
    context, baseline = rig.context, rig.context.plan.baseline
    rig.stop_engine()
    for step in reversed(context.ledger.debts.steps):
        if not rig.changes.owns(step):
            context.undo(step)
    rig.switch(baseline, serve=False)
    context.progress("Checking that the baseline is healthy")
    guard.armed = True  # A large model is slow to start, and all that matters has been undone.
    rig.switch(baseline, serve=True)
    context.note(Step("healthy", baseline, "one request to each endpoint", 0))


def _can_check_baseline(rig: Rig) -> bool:
    """There is no point unless it worked before, and something has been changed since."""
    plan = rig.context.plan
    changed = any(arm.apply for arm in list(plan.arms.values())[1:])
    disrupted = any(getattr(gate, "disruptions", None) for gate in plan.gates)
    return plan.baseline in rig.has_served and (changed or disrupted)
