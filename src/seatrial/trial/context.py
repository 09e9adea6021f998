"""What every part of a running trial needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.evidence.records import Record, Step
from seatrial.evidence.rundir import RunDirectory
from seatrial.nodes import Command, Node
from seatrial.plan.schema import Plan
from seatrial.units import Unit, show

Progress = Callable[[str], None]


class Invalid(Exception):
    """The platform is not as the plan says, so measuring it would prove nothing."""


@dataclass(frozen=True)
class Context:
    plan: Plan
    folder: Path
    node: Node
    rundir: RunDirectory
    progress: Progress

    def path(self, given: str) -> Path:
        return self.folder / Path(given).expanduser()

    def command(self, line: str, arm: str, env: dict[str, str] | None = None) -> Command:
        return Command(
            line, self.folder, {**self.plan.env(arm), "SEATRIAL_ARM": arm, **(env or {})}
        )

    def try_hook(self, action: str, arm: str, line: str, env: dict[str, str] | None = None) -> Step:
        outcome = self.node.run(self.command(line, arm, env), self.plan.hook_timeout)
        step = Step(action, arm, line, outcome.status, outcome.output)
        self.note(step)
        return step

    def hook(self, action: str, arm: str, line: str, env: dict[str, str] | None = None) -> None:
        step = self.try_hook(action, arm, line, env)
        if step.status != 0:
            limit = show(self.plan.hook_timeout, Unit.SECONDS)
            end = f"took over {limit}" if step.status is None else f"exited with {step.status}"
            raise BadInput(
                f'"{action}" of arm "{arm}" {end}: {step.command}{last_lines(step.output)}'
            )

    def note(self, record: Record) -> None:
        """Journals if it can. A full disk must not stand between a change and its undoing."""
        with suppress(OSError):
            self.rundir.record(record)


def last_lines(output: str, count: int = 15) -> str:
    return "".join(f"\n  | {line[:300]}" for line in output.strip().splitlines()[-count:])
