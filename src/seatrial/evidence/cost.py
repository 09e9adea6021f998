"""What each arm costs, and what its gain is worth. It is part of verdict.json.

As the judge makes them, meanings and sentences are `Phrase`s, which a report can translate.
"""

from msgspec import Struct

from seatrial.units import Unit


class Figure(Struct):
    metric: str
    meaning: str
    unit: Unit
    value: float | None
    """In base units or the plan's currency. None where it is unknown or infinite."""
    shown: str
    """With its unit or currency."""


class Row(Struct, kw_only=True):
    gate: str
    arm: str
    subject: str
    """The workload or the probe."""
    figures: list[Figure]
    """The same metrics, in the same order, in every row of a table."""
    baseline: str | None = None
    summary: str = ""


class Account(Struct, kw_only=True):
    currency: str | None = None
    rows: list[Row] = []
    """Cost and energy, by arm and workload. Empty with neither prices nor a power reading."""
    gains: list[Row] = []
    """Each arm that passed against its baseline: the same gain bought as cards, and payback."""
    card_hours: list[Row] = []
    """Won back each day by faster loads and checkpoints."""
    notes: list[str] = []
    """What the figures cover, and why any is unknown."""
