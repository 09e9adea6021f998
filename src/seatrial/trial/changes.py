"""The arms' changes to the machine: applied in order, and undone in reverse."""

from seatrial.errors import BadInput
from seatrial.evidence.records import Step
from seatrial.judge.storage_validity import placement
from seatrial.measure import devices
from seatrial.trial.context import Context, Invalid
from seatrial.trial.undo import NOT_RUN, Undo


class Changes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_force: dict[str, Undo | None] = {}  # None where there is nothing of ours to undo.

    def move_to(self, arm: str) -> None:
        wanted = self._context.plan.stack(arm)
        if list(self._in_force) == wanted:
            return
        while list(self._in_force) != wanted[: len(self._in_force)]:
            if step := self._in_force.popitem()[1]:
                self._context.undo(step)
        for name in wanted[len(self._in_force) :]:
            self._apply(name)
        self._check_storage(arm)

    def owns(self, step: Undo) -> bool:
        return step in self._in_force.values()

    def _apply(self, name: str) -> None:
        context, arm = self._context, self._context.plan.arms[name]
        self._in_force[name] = None
        if self._holds(name):
            if arm.apply:
                context.rundir.record(Step("already in place", name, arm.apply))
            return
        if arm.apply and arm.revert:
            context.progress(f'  applying "{name}"')
            undo = Undo(f'arm "{name}"', arm.revert, arm.check, context.env(name))
            self._in_force[name] = context.owe(undo)
            context.hook("apply", arm.apply, undo.env)
        if arm.check and not self._holds(name):
            raise Invalid(f'Arm "{name}" is not in force: its "check" fails.')

    def _holds(self, name: str) -> bool:
        if not (check := self._context.plan.arms[name].check):
            return False
        outcome = self._context.try_hook("check", check, self._context.env(name))
        if outcome.status in (None, *NOT_RUN):
            ending = outcome.describe(self._context.plan.hook_timeout)
            raise BadInput(f'"check" on arm "{name}" {ending}')
        return outcome.status == 0

    def _check_storage(self, arm: str) -> None:
        """Before anything is written, which could otherwise fill the root disk."""
        context = self._context
        for storage in context.plan.storage(arm):
            folder = context.node.call(devices.nearest_folder, context.path(storage.path))
            check = placement(arm, storage, context.node.call(devices.backing, folder))
            if not check.holds:
                raise Invalid(check.detail)
