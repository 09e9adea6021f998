"""Faults that a soak causes on purpose, between its cycles."""

import time
from collections.abc import Callable
from functools import partial

from seatrial.errors import BadInput
from seatrial.evidence import requests
from seatrial.evidence.records import Disrupted, Fault, Turn
from seatrial.plan.schema import SoakGate
from seatrial.trial.hooks import Debt
from seatrial.trial.rig import Rig
from seatrial.trial.undo import Undo
from seatrial.trial.watch import Tripped, Watch


class Disruptions:
    def __init__(self, rig: Rig, watch: Watch, gate: SoakGate) -> None:
        self._rig, self._watch, self._gate = rig, watch, gate
        self._next = {name: each.every for name, each in gate.disruptions.items()}
        self._lasting: dict[str, tuple[float, Debt]] = {}

    @property
    def under_way(self) -> bool:
        """One has yet to be undone, or to happen for the first time."""
        first = (self._next[name] == it.every for name, it in self._gate.disruptions.items())
        return bool(self._lasting) or any(first)

    def attend(self, turn: Turn, elapsed: float) -> None:
        """One that is undone lasts for at least a cycle, so that the workloads meet it."""
        context = self._rig.context
        self._watch.disrupted = bool(self._lasting)
        for name, disruption in self._gate.disruptions.items():
            if name in self._lasting:
                until, debt = self._lasting[name]
                if elapsed >= until:
                    del self._lasting[name]
                    self._time_recovery(turn, name, partial(context.hooks.undo, debt))
            elif elapsed >= self._next[name] and (
                elapsed < self._gate.duration or self._next[name] == disruption.every
            ):
                self._next[name] = elapsed + disruption.every
                env, nodes = (
                    context.env(turn.arm) | self._rig.engine.env,
                    context.nodes(disruption.nodes),
                )
                if disruption.revert:
                    undo = Undo(f'disruption "{name}"', disruption.revert, None, env)
                    self._lasting[name] = elapsed + disruption.lasts, context.hooks.owe(nodes, undo)
                cause = partial(context.hooks.run, nodes, "disrupt", disruption.apply or "", env)
                self._time_recovery(
                    turn, name, partial(self._restart, turn) if disruption.restart else cause
                )

    def _restart(self, turn: Turn) -> None:
        self._rig.stop_engine()
        try:
            self._rig.switch(turn.arm, serve=True)
        except BadInput as error:
            self._watch.record(Fault(turn, "engine exit", str(error)))
            raise Tripped from None

    def _time_recovery(self, turn: Turn, name: str, action: Callable[[], None]) -> None:
        context, timeout = self._rig.context, self._gate.disruptions[name].timeout
        context.progress(f'  disruption "{name}"')
        self._watch.look(turn, requests.table([]), 0, now=True)  # What came before is not planned.
        self._watch.disrupted, began = True, time.monotonic()
        action()
        while (error := self._rig.ask(timeout)) and time.monotonic() - began < timeout:
            time.sleep(0.1)
        self._rig.engine.note_listeners()
        context.rundir.record(Disrupted(turn, name, None if error else time.monotonic() - began))
        if error:
            detail = f'The engine did not recover from "{name}" in {timeout:g} s: {error}'
            self._watch.record(Fault(turn, "engine exit", detail))
            raise Tripped
