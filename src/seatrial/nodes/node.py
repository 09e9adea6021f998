"""What a trial may ask of a machine. Arguments and results are plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, Protocol, TypeVar

from seatrial.units import Unit, show

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Command:
    line: str
    folder: Path
    env: dict[str, str]
    """Added to the node's own environment."""


@dataclass(frozen=True)
class Outcome:
    status: int | None
    """None if the command ran out of time and was killed."""
    output: str

    def describe(self, timeout: float) -> str:
        if self.status is None:
            return f"took over {show(timeout, Unit.SECONDS)}.{last_lines(self.output)}"
        return f"exited with {self.status}.{last_lines(self.output)}"


def last_lines(output: str, count: int = 15) -> str:
    return "".join(f"\n  | {line[:300]}" for line in output.strip().splitlines()[-count:])


class Service(Protocol):
    """A command left running, with all that it starts."""

    def status(self) -> int | None:
        """The command's exit status, or None while it runs."""

    def pids(self) -> list[int]: ...

    def output(self) -> str:
        """What it has printed since the last call."""

    def stop(self, grace: float) -> str:
        """Ends every process, by force after `grace` seconds. Returns the rest of the output."""


class Node(Protocol):
    def hold(self, descriptor: int) -> None:
        """If Seatrial is killed, keeps this lock until the commands that it ran have ended."""

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a module-level function there."""

    def run(self, command: Command, timeout: float) -> Outcome:
        """Runs a shell command to its end. A daemon that it starts on purpose lives on."""

    def start(self, command: Command) -> Service: ...
