"""Keeps a cluster from corrupting a filesystem, or measuring another than the plan declares."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from seatrial.evidence.records import Mounted
from seatrial.evidence.storage import Volume
from seatrial.judge import sharing
from seatrial.measure import devices, volumes
from seatrial.trial.context import Context, Invalid
from seatrial.trial.station import Station, Stations


def around_apply(context: Context, arm: str, applied: list[str], waiting: list[str]) -> None:
    """Mounting is itself a write, so what has been mounted is held against what would be."""
    if not (cluster := context.plan.cluster):
        return
    line, fleet = context.plan.arms[arm].apply or "", context.fleet
    now = fleet.call(volumes.everything)
    soon = fleet.only(waiting).ask(_intended, line, context.env(arm))
    _refuse(sharing.collisions({it: [*now[it].values(), *soon.get(it, [])] for it in now}))
    if not (applied and waiting):
        return
    canary, declared = applied[0], [str(context.path(it)) for it in cluster.shared]
    own = [str(context.path(it)) for it in cluster.per_node]
    resolved = cluster.model_copy(update={"shared": declared, "per_node": own})
    seen = {path: fleet.only([canary]).one(volumes.mounted, Path(path)) for path in declared}
    for path, volume in (seen | now[canary]).items():
        if resolved.sharing(path) == "shared":
            _refuse(sharing.cannot_be_shared(path, canary, volume))


def before_writing(context: Context, given: str, users: Stations) -> None:
    if len(users.names) < 2:
        return
    path, declared = context.path(given), context.plan.sharing(given)
    found = users.call(volumes.mounted, path)
    _refuse(sharing.collisions({node: [volume] for node, volume in found.items()}))
    _refuse(sharing.as_declared(given, declared, found, None))
    if marker := users.one(_mark, path):
        try:
            saw = [node for node, seen in users.call(os.path.exists, marker).items() if seen]
        finally:
            users.one(os.unlink, marker)
        _refuse(sharing.as_declared(given, declared, found, saw))
    if context.mounts.get(given) != found:
        context.mounts[given] = found
        context.rundir.record(Mounted(given, found))


def _refuse(problems: Iterable[str]) -> None:
    for problem in problems:
        raise Invalid(problem)


def _intended(station: Station, line: str, env: dict[str, str]) -> list[Volume]:
    return volumes.intended(line, station.env | env)


def _mark(path: Path) -> str | None:
    if not os.access(folder := devices.nearest_folder(path), os.W_OK):
        return None
    descriptor, marker = tempfile.mkstemp(prefix=".seatrial-marker-", dir=folder)
    os.close(descriptor)
    return marker
