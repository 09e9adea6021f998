"""What every part of a running trial needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.evidence import rundir
from seatrial.evidence.records import Environment, Evidence, Record, Step
from seatrial.evidence.rundir import RunDirectory
from seatrial.nodes import Command, Node, Outcome
from seatrial.plan.schema import Plan
from seatrial.trial.undo import Ledger, Run, Undo

Progress = Callable[[str], None]


class Invalid(Exception):
    """The platform is not as the plan says, so measuring it would prove nothing."""


@dataclass
class Context:
    plan: Plan
    """Without the arms that have been rejected."""
    folder: Path
    node: Node
    rundir: RunDirectory
    environment: Environment
    ledger: Ledger
    progress: Progress
    readings: Callable[[], dict[str, float]] = dict
    """The latest telemetry."""

    def evidence(self) -> Evidence:
        """From the files and not from memory, so that it is what `verify` will find."""
        return rundir.load(self.rundir.path)

    def path(self, given: str) -> Path:
        return self.folder / Path(given).expanduser()

    def env(self, arm: str) -> dict[str, str]:
        return self.plan.env(arm) | {"SEATRIAL_ARM": arm}

    def try_hook(self, action: str, line: str, env: dict[str, str]) -> Outcome:
        outcome = self.node.run(Command(line, self.folder, env), self.plan.hook_timeout)
        outcome = Outcome(outcome.status, self.rundir.redactor.text(outcome.output))
        self.note(Step(action, env["SEATRIAL_ARM"], line, outcome.status, outcome.output))
        return outcome

    def hook(self, action: str, line: str, env: dict[str, str]) -> None:
        if (outcome := self.try_hook(action, line, env)).status != 0:
            ending = outcome.describe(self.plan.hook_timeout)
            raise BadInput(f'"{action}" on arm "{env["SEATRIAL_ARM"]}" {ending}')

    def owe(self, step: Undo) -> Undo:
        """Before the change, which may fail or be killed with half of its work done."""
        self.rundir.record(Step("will revert", step.env["SEATRIAL_ARM"], step.revert))
        self.ledger.owe(step)
        return step

    def undo(self, step: Undo) -> None:
        self.ledger.undo(step, self.undoer(step))

    def undoer(self, step: Undo) -> Run:
        self.progress(f"  undoing {step.what}")
        return lambda action, line: self.try_hook(action, line, step.env)

    def note(self, record: Record) -> None:
        """Journals if it can. A full disk must not stand between a change and its undoing."""
        with suppress(OSError):
            self.rundir.record(record)
