"""What to do next. It is part of verdict.json, and has no say in the verdict.

As the judge makes them, titles and sentences are `Phrase`s, which a report can translate.
"""

from typing import Literal

from msgspec import Struct

from seatrial.units import Unit

Part = Literal["client", "queue", "storage", "transfer", "compute", "unknown"]


class Finding(Struct, kw_only=True):
    rule: str
    """A name for programs, such as "storage-bound"."""
    title: str
    evidence: list[str]
    action: str
    gain: str
    saving: float | None = None
    """The share of mean TTFT that it may save, where that can be estimated."""
    arm: str | None = None
    workload: str | None = None


class Ceiling(Struct):
    """How much of a resource a workload used, beside the most that it was measured to give."""

    resource: str
    used: float
    most: float
    unit: Unit


class Split(Struct, kw_only=True):
    """Where the mean time to first token of one workload went."""

    gate: str
    arm: str
    workload: str
    ttft: float
    parts: dict[Part, float]
    """In seconds, adding up to `ttft`. One that could not be told is left within "unknown"."""
    basis: list[str]
    """How the parts were found, and what to measure for the rest."""
    ceilings: list[Ceiling] = []


class Layout(Struct, kw_only=True):
    kind: Literal["local", "fabric", "both", "object", "none", "unknown"]
    title: str
    evidence: list[str]


class Advice(Struct, kw_only=True):
    findings: list[Finding] = []
    """The most pressing first."""
    splits: list[Split] = []
    layout: Layout | None = None
    """None where no requests were measured."""
