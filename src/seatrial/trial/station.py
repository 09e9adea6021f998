"""What a trial keeps on each machine between one call and the next."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seatrial.errors import BadInput
from seatrial.evidence.secrets import Redactor
from seatrial.nodes import Command, Fleet, LocalNode, Outcome, Service, Shell
from seatrial.phrase import some
from seatrial.plan.cluster import select
from seatrial.plan.schema import Plan
from seatrial.trial.undo import Ledger


class Station:
    ledger: Ledger

    def __init__(self, name: str = "", address: str = "", plan: Plan | None = None) -> None:
        self.name, self.address = name, address
        self.env = {"SEATRIAL_NODE": name, "SEATRIAL_NODE_ADDRESS": address} if name else {}
        self.shell = Shell()
        self._redactor = Redactor.for_plan(plan) if plan else Redactor()
        self.zero = 0.0
        """When the trial began, on this machine's monotonic clock."""
        self.engine: Service | None = None
        self.kept: dict[str, Any] = {}
        self._open: dict[str, ExitStack] = {}

    def redact(self, text: str) -> str:
        return self._redactor.text(text)

    def run(self, command: Command, timeout: float) -> Outcome:
        outcome = self.shell.run(self._here(command), timeout)
        return Outcome(outcome.status, self.redact(outcome.output))

    def start(self, command: Command) -> Service:
        return self.shell.start(self._here(command))

    def _here(self, command: Command) -> Command:
        return Command(command.line, command.folder, command.env | self.env)

    def keep(self, key: str, manager: Any) -> None:
        """Enters a context manager, whose value is `kept` until it is dropped."""
        self._open[key] = ExitStack()
        self.kept[key] = self._open[key].enter_context(manager)

    def drop(self, key: str) -> None:
        self.kept.pop(key, None)
        self._open.pop(key, ExitStack()).close()

    def sleep_until(self, moment: float) -> None:
        """On the trial's clock."""
        time.sleep(max(0.0, self.zero + moment - time.monotonic()))


Stations = Fleet[Station]


@contextmanager
def keeping(fleet: Stations, key: str) -> Iterator[None]:
    """Whatever happens, no node goes on keeping it."""
    try:
        yield
    finally:
        fleet.attempt(Station.drop, key)


@contextmanager
def stations(plan: Plan, folder: Path) -> Iterator[Stations]:
    """The plan's nodes, as many as are found, or without a cluster this machine."""
    if not (cluster := plan.cluster):
        yield Fleet([LocalNode(Station())])
        return
    if not find_spec("ray"):
        raise BadInput('A plan with a "cluster" needs Seatrial\'s `ray` extra. Install it.')
    from seatrial.nodes import ray

    with ray.joined(cluster.address) as everyone:
        labelled = [it for it in everyone if cluster.labels.items() <= it.labels.items()]
        names = sorted(member.name for member in labelled)
        if not (chosen := select(cluster.nodes, names)):
            found = some(sorted(member.name for member in everyone))
            raise BadInput(f'No node fits the plan\'s "cluster". Ray has {found}.')
        for name in chosen:
            if names.count(name) > 1 or Path(name).name != name:
                raise BadInput(
                    f'"{name}" must name one node, and could name a file. '
                    "Start Ray on each with a --node-name of its own."
                )
        members = {member.name: member for member in labelled}
        nodes = [
            ray.RayNode(members[name], partial(Station, name, members[name].address, plan))
            for name in chosen
        ]
        for node in nodes:
            node.await_start()
        fleet = Stations(nodes)
        fleet.call(_require_folder, folder)
        yield fleet


def _require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise BadInput(f"{folder} is missing. The plan's folder must be at one path on every node.")
