"""One measurement with no plan around it, held to the same checks of validity."""

from dataclasses import dataclass, field
from pathlib import Path

from seatrial import metrics
from seatrial.evidence.verdict import Check
from seatrial.judge import storage_validity
from seatrial.measure import probes
from seatrial.plan.probe import PathProbe, Probe


@dataclass(frozen=True)
class Reading:
    catalogue: metrics.Catalogue
    metrics: dict[str, float]
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    errors: dict[str, int] = field(default_factory=dict)
    """How many requests failed for each cause."""


def probe(settings: Probe) -> Reading:
    path = settings.path if isinstance(settings, PathProbe) else None
    result = probes.run(settings, probes.Place(path=Path(path or "").expanduser()))
    checks = [storage_validity.probe_was_physical(result.cold)] if result.cold else []
    backing = result.cold.reads.devices.values() if result.cold else []
    where = "".join(f", on {device.filesystem} on {device.source}" for device in backing)
    notes = [f"Measured by {result.tool}{where}.", *result.notes]
    return Reading(settings.catalogue(), result.values, checks, notes)
