"""The arms' changes to the machine: applied in order, and undone in reverse."""

from seatrial.errors import BadInput, explain
from seatrial.evidence.records import Step
from seatrial.judge.storage_validity import placement
from seatrial.measure import devices
from seatrial.trial.context import Context, Invalid


class Changes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_force: list[str] = []
        self._ours: set[str] = set()  # Those that we applied, and so must revert.

    def move_to(self, arm: str) -> None:
        wanted = self._context.plan.stack(arm)
        if self._in_force == wanted:
            return
        while len(self._in_force) > len(wanted):
            self._revert()
        for name in wanted[len(self._in_force) :]:
            self._apply(name)
        self._check_storage(arm)

    def revert_all(self) -> list[str]:
        """Goes on past a failure, and returns what went wrong."""
        failures = []
        while self._in_force:
            name = self._in_force[-1]
            try:
                self._revert()
            except (BadInput, OSError) as error:
                failures.append(f'Arm "{name}" IS STILL APPLIED. Undo it by hand. {explain(error)}')
                self._in_force.pop()
        return failures

    def _apply(self, name: str) -> None:
        context, arm = self._context, self._context.plan.arms[name]
        self._in_force.append(name)
        if self._holds(name):
            return
        if arm.apply and arm.revert:
            context.progress(f'  applying "{name}"')
            # Before the command, which may fail with half of its work done.
            context.rundir.record(Step("will revert", name, arm.revert))
            self._ours.add(name)
            context.hook("apply", name, arm.apply)
        if arm.check and not self._holds(name):
            raise Invalid(f'Arm "{name}" is not in force: its "check" fails.')

    def _holds(self, name: str) -> bool:
        check = self._context.plan.arms[name].check
        if not check:
            return False
        step = self._context.try_hook("check", name, check)
        if step.status is None:
            raise BadInput(f'"check" of arm "{name}" ran out of time: {step.command}')
        return step.status == 0

    def _revert(self) -> None:
        name = self._in_force[-1]
        if name in self._ours and (revert := self._context.plan.arms[name].revert):
            self._context.progress(f'  reverting "{name}"')
            self._context.hook("revert", name, revert)
            self._ours.remove(name)
        self._in_force.pop()

    def _check_storage(self, arm: str) -> None:
        """Before anything is written, which could otherwise fill the root disk."""
        context = self._context
        for storage in context.plan.storage(arm):
            folder = context.node.call(devices.nearest_folder, context.path(storage.path))
            check = placement(arm, storage, context.node.call(devices.backing, folder))
            if not check.holds:
                raise Invalid(check.detail)
