"""What every part of a running trial needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.evidence import rundir
from seatrial.evidence.records import Environment, Evidence
from seatrial.evidence.rundir import RunDirectory
from seatrial.evidence.storage import Volume
from seatrial.plan.cluster import select
from seatrial.plan.schema import Plan
from seatrial.trial.clocks import Clocks
from seatrial.trial.hooks import Hooks
from seatrial.trial.monitor import Monitor
from seatrial.trial.station import Stations

Progress = Callable[[str], None]


class Invalid(Exception):
    """The platform is not as the plan says, so measuring it would prove nothing."""


@dataclass
class Context:
    plan: Plan
    """Without the arms that have been rejected."""
    folder: Path
    fleet: Stations
    rundir: RunDirectory
    environment: Environment
    progress: Progress
    mounts: dict[str, dict[str, Volume]] = field(default_factory=dict)
    """What each path was last seen to be, by node."""

    def __post_init__(self) -> None:
        self.clocks = Clocks(self.fleet, self.rundir.origin)
        self.hooks = Hooks(self.fleet, self.plan, self.folder, self.rundir, self.progress)
        self.monitor = Monitor(self.fleet, self.clocks, self.rundir.path)

    def evidence(self) -> Evidence:
        """From the files and not from memory, so that it is what `verify` will find."""
        return rundir.load(self.rundir.path)

    def nodes(self, patterns: Iterable[str] | None) -> Stations:
        return self.fleet.only(select(patterns, self.fleet.names))

    def path(self, given: str) -> Path:
        return self.folder / Path(given).expanduser()

    def env(self, arm: str) -> dict[str, str]:
        return self.plan.env(arm) | {"SEATRIAL_ARM": arm}
