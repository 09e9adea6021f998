"""The arms' changes to the machines: applied in order, and undone in reverse."""

from seatrial.evidence.records import Step
from seatrial.judge.storage_validity import placement
from seatrial.measure import devices
from seatrial.nodes.fleet import at, on
from seatrial.plan.cluster import select
from seatrial.plan.probe import PathProbe
from seatrial.plan.schema import Storage
from seatrial.trial import mounts
from seatrial.trial.context import Context, Invalid
from seatrial.trial.hooks import Debt
from seatrial.trial.station import Stations
from seatrial.trial.undo import NOT_RUN, Undo


class Changes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_force: dict[str, list[Debt]] = {}

    def move_to(self, arm: str) -> None:
        wanted = self._context.plan.stack(arm)
        if list(self._in_force) == wanted:
            return
        while list(self._in_force) != wanted[: len(self._in_force)]:
            for debt in reversed(self._in_force.popitem()[1]):
                self._context.hooks.undo(debt)
        for name in wanted[len(self._in_force) :]:
            self._apply(name)
        for storage in self._context.plan.storage(arm):
            self._check_storage(arm, storage)

    def owns(self, debt: Debt) -> bool:
        return any(debt in debts for debts in self._in_force.values())

    def _apply(self, name: str) -> None:
        """To the canary, then a second node, which is the first that can collide, then the rest."""
        context, arm = self._context, self._context.plan.arms[name]
        self._in_force[name], nodes = [], context.nodes(arm.nodes)
        waiting = self._lacking(name, nodes) if arm.check else nodes.names
        done = sorted(set(nodes.names) - set(waiting))
        if done and arm.apply:
            step = Step("already in place", name, arm.apply, nodes=list(filter(None, done)))
            context.rundir.record(step)
        for wave in map(nodes.only, filter(None, [waiting[:1], waiting[1:2], waiting[2:]])):
            if arm.apply and arm.revert:
                mounts.around_apply(context, name, done, waiting)
                context.progress(f'  applying "{name}"{at(wave.names)}')
                undo = Undo(f'arm "{name}"', arm.revert, arm.check, context.env(name))
                self._in_force[name].append(context.hooks.owe(wave, undo))
                context.hooks.run(wave, "apply", arm.apply, undo.env)
            if arm.check and (lacking := self._lacking(name, wave)):
                raise Invalid(f'{on(lacking)}Arm "{name}" is not in force: its "check" fails.')
            done, waiting = done + wave.names, waiting[len(wave.names) :]
        if arm.apply:
            mounts.around_apply(context, name, done, [])

    def _lacking(self, name: str, nodes: Stations) -> list[str]:
        """Where the arm's check does not hold."""
        hooks, env = self._context.hooks, self._context.env(name)
        outcomes = hooks.attempt(nodes, "check", self._context.plan.arms[name].check or "", env)
        hooks.require(outcomes, "check", env, lambda status: status not in (None, *NOT_RUN))
        return [node for node in nodes.names if outcomes[node].status != 0]

    def _check_storage(self, arm: str, storage: Storage) -> None:
        """Before anything is written, which could otherwise fill the root disk."""
        context, users = self._context, self._users(storage)
        for node, device in users.call(devices.below, context.path(storage.path)).items():
            if not (check := placement(arm, storage, device)).holds:
                raise Invalid(on([node]) + check.detail)
        mounts.before_writing(context, storage.path, users)

    def _users(self, storage: Storage) -> Stations:
        """The nodes of the engine, and of each probe that may go there."""
        plan, fleet = self._context.plan, self._context.fleet
        users = [
            probe.nodes
            for _, probe in plan.probes()
            if isinstance(probe, PathProbe) and (not probe.path or storage.overlaps(probe.path))
        ]
        if plan.engine and any(gate.serves for gate in plan.gates):
            users.append(plan.engine.nodes)
        return fleet.only({it: 0 for each in users or [None] for it in select(each, fleet.names)})
