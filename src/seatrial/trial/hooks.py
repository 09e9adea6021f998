"""Runs the plan's commands on nodes, journals them, and keeps track of what must be undone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from seatrial.errors import BadInput, explain
from seatrial.evidence.records import Step
from seatrial.evidence.rundir import RunDirectory
from seatrial.nodes import Command, Lost, Outcome
from seatrial.nodes.fleet import at, on
from seatrial.plan.schema import Plan
from seatrial.trial import state, undo
from seatrial.trial.station import Station, Stations, keeping
from seatrial.trial.undo import Ledger, Undo


@dataclass(eq=False)
class Debt:
    step: Undo
    nodes: list[str]


class Hooks:
    def __init__(
        self,
        fleet: Stations,
        plan: Plan,
        folder: Path,
        rundir: RunDirectory,
        progress: Callable[[str], None],
    ) -> None:
        self._fleet, self._plan, self._folder = fleet, plan, folder
        self._rundir, self._progress = rundir, progress
        self.debts: list[Debt] = []
        """Each node has its own on disk. Only this list knows their order between nodes."""

    @contextmanager
    def ledgers(self) -> Iterator[None]:
        plan = self._plan
        with keeping(self._fleet, "ledger"):
            self._fleet.ask(_open, plan.name, state.digest(plan), self._folder, plan.hook_timeout)
            yield

    def attempt(
        self, nodes: Stations, action: str, line: str, env: dict[str, str]
    ) -> dict[str, Outcome]:
        command = Command(line, self._folder, env)
        outcomes = nodes.ask(Station.run, command, self._plan.hook_timeout)
        return self._journal(action, line, env, outcomes)

    def run(self, nodes: Stations, action: str, line: str, env: dict[str, str]) -> None:
        self.require(self.attempt(nodes, action, line, env), action, env, lambda it: it == 0)

    def require(
        self,
        outcomes: Mapping[str, Outcome],
        action: str,
        env: dict[str, str],
        sound: Callable[[int | None], bool],
    ) -> None:
        if failed := [name for name, outcome in outcomes.items() if not sound(outcome.status)]:
            ending = outcomes[failed[0]].describe(self._plan.hook_timeout)
            raise BadInput(f'{on(failed)}"{action}" on arm "{env["SEATRIAL_ARM"]}" {ending}')

    def owe(self, nodes: Stations, step: Undo) -> Debt:
        """Before the change, which may fail or be killed with half of its work done."""
        arm, names = step.env["SEATRIAL_ARM"], list(filter(None, nodes.names))
        self._rundir.record(Step("will revert", arm, step.revert, nodes=names))
        self.debts.append(Debt(step, nodes.names))
        nodes.ask(_owe, step)
        return self.debts[-1]

    def forgive(self) -> None:
        while self.debts:
            debt = self.debts.pop()
            self._fleet.only(debt.nodes).ask(_settle, debt.step)

    def undo(self, debt: Debt) -> None:
        for names, error in self._try_to_undo(debt):
            raise type(error)(on(names) + explain(error))

    def undo_all(self) -> list[str]:
        """In reverse order. Goes on past a failure, and returns what went wrong."""
        return [
            f"{on(names)}{debt.step.what.upper()} MAY STILL BE IN FORCE. {explain(error)}"
            if isinstance(error, Lost)
            else on(names) + undo.still_in_force(debt.step, error)
            for debt in self.debts[::-1]
            for names, error in self._try_to_undo(debt)
        ]

    def _try_to_undo(self, debt: Debt) -> list[tuple[list[str], Exception]]:
        """On every node that can be reached. Returns each cause of failure, with its nodes."""
        self._progress(f"  undoing {debt.step.what}{at(debt.nodes)}")
        ran: dict[tuple[str, str], dict[str, Outcome]] = defaultdict(dict)
        causes: dict[str, tuple[list[str], Exception]] = {}
        for name, answer in self._fleet.only(debt.nodes).attempt(_undo, debt.step).items():
            outcomes, error = ({}, answer) if isinstance(answer, Exception) else answer
            for hook, outcome in outcomes.items():
                ran[hook][name] = outcome
            if error:
                causes.setdefault(explain(error), ([], error))[0].append(name)
        for (action, line), by_node in ran.items():
            self._journal(action, line, debt.step.env, by_node)
        debt.nodes = [name for names, _ in causes.values() for name in names]
        if not debt.nodes:
            self.debts.remove(debt)
        return list(causes.values())

    def _journal(
        self, action: str, line: str, env: dict[str, str], outcomes: Mapping[str, Outcome]
    ) -> dict[str, Outcome]:
        """One record for all the nodes that said the same."""
        alike: dict[Outcome, list[str]] = defaultdict(list)
        for name, outcome in outcomes.items():
            alike[Outcome(outcome.status, self._rundir.redactor.text(outcome.output))].append(name)
        for it, names in alike.items():
            where = list(filter(None, names))
            self._rundir.note(Step(action, env["SEATRIAL_ARM"], line, it.status, it.output, where))
        return {name: outcome for outcome, names in alike.items() for name in names}


def _open(station: Station, plan: str, digest: str, folder: Path, timeout: float) -> None:
    """Nobody stands by a cluster's node to recover it, so it sees to that itself."""
    station.ledger = Ledger.begin(plan, digest, folder, timeout, station.shell)
    station.keep("ledger", closing(station.ledger))
    if station.name:
        station.ledger.recover_if_killed()


def _owe(station: Station, step: Undo) -> None:
    station.ledger.owe(_here(station, step))


def _settle(station: Station, step: Undo) -> None:
    station.ledger.settle(_here(station, step))


def _undo(station: Station, step: Undo) -> tuple[dict[tuple[str, str], Outcome], Exception | None]:
    ledger, step, ran = station.ledger, _here(station, step), dict[tuple[str, str], Outcome]()

    def run(action: str, line: str) -> Outcome:
        command = Command(line, Path(ledger.debts.folder), step.env)
        ran[action, line] = station.run(command, ledger.debts.timeout)
        return ran[action, line]

    try:
        if step in ledger.debts.steps:  # Or the trial stopped before this node heard of it.
            ledger.undo(step, run)
    except (BadInput, OSError) as error:
        return ran, error
    return ran, None


def _here(station: Station, step: Undo) -> Undo:
    return Undo(step.what, step.revert, step.check, step.env | station.env)
