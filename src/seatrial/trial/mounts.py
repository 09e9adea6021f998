"""Keeps a cluster from corrupting a filesystem, or measuring another than the plan declares."""

import os
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from seatrial.evidence.records import Mounted
from seatrial.evidence.storage import Volume
from seatrial.judge import sharing
from seatrial.measure import devices, volumes
from seatrial.trial.context import Context, Invalid
from seatrial.trial.station import Station, Stations


def before_apply(context: Context, arm: str, applied: list[str], waiting: list[str]) -> None:
    """Mounting is itself a write, so what has been mounted is held against what would be."""
    if not (cluster := context.plan.cluster):
        return
    paths = {path: context.path(path) for path in [*cluster.shared, *cluster.per_node]}
    line, fleet = context.plan.arms[arm].apply or "", context.fleet
    now = fleet.call(_survey, paths)
    soon = fleet.only(waiting).ask(_intended, line, context.env(arm))
    problems = sharing.collisions({it: [*now[it].values(), *soon.get(it, [])] for it in now})
    for node in applied[:1] if waiting else []:
        for path in cluster.shared:
            problems = chain(problems, sharing.cannot_be_shared(path, node, now[node][path]))
    _refuse(problems)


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


def _survey(paths: dict[str, Path]) -> dict[str, Volume]:
    return {given: volumes.mounted(path) for given, path in paths.items()}


def _intended(station: Station, line: str, env: dict[str, str]) -> list[Volume]:
    return volumes.intended(line, station.env | env)


def _mark(path: Path) -> str | None:
    if not os.access(folder := devices.nearest_folder(path), os.W_OK):
        return None
    descriptor, marker = tempfile.mkstemp(prefix=".seatrial-marker-", dir=folder)
    os.close(descriptor)
    return marker
