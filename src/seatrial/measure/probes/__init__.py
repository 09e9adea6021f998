"""Baseline measurements. Each kind is a file with `run(settings, place)`, or with `steps`."""

import importlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.evidence.probes import ProbeResult
from seatrial.plan.probe import Probe


@dataclass(frozen=True)
class Place:
    """What a trial knows about where a probe runs."""

    folder: Path = Path()
    """Where relative paths start, and commands run."""
    path: Path = Path()
    """For a probe with a path, the folder that it means."""
    device_cache: int | None = None
    """The size of that storage's own cache. Twice this must pass through before a cold read."""
    env: dict[str, str] = field(default_factory=dict)
    """The arm's."""


def run(settings: Probe, place: Place) -> ProbeResult:
    with closing(steps(settings, place)) as each:
        return next(filter(None, each))


def steps(settings: Probe, place: Place) -> Generator[ProbeResult | None, None, None]:
    """Pauses with None where several nodes should start together, and ends with the result."""
    kind = importlib.import_module(f"{__name__}.{settings.kind}")
    yield from (
        kind.steps(settings, place) if hasattr(kind, "steps") else [kind.run(settings, place)]
    )


def check(settings: Probe, place: Place) -> None:
    """Raises BadInput if the probe could not run, as for a missing tool or too little space."""
    if its_own := getattr(importlib.import_module(f"{__name__}.{settings.kind}"), "check", None):
        its_own(settings, place)
