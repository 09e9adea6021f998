"""What was concluded: the contents of verdict.json."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from seatrial.units import Unit

Verdict = Literal["pass", "inconclusive", "fail", "invalid"]
_SEVERITY: list[Verdict] = ["pass", "inconclusive", "fail", "invalid"]


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """With nothing judged, nothing has passed."""
    return max(verdicts, key=_SEVERITY.index, default="invalid")


class Estimate(Struct):
    """A change with its 90% interval, and the limit that it was held against."""

    value: float
    low: float | None
    high: float | None
    limit: float
    unit: Unit


class Result(Struct, kw_only=True):
    criterion: str
    metric: str
    unit: Unit
    verdict: Verdict
    detail: str = ""
    required: bool = True
    arm: str | None = None
    value: float | None = None
    text: str | None = None
    runs: list[float | None] = []
    """The value in each run or block. None where requests failed."""
    baseline: str | None = None
    baseline_value: float | None = None
    baseline_runs: list[float | None] = []
    change: Estimate | None = None
    limit: float | None = None


class Check(Struct):
    """A way in which the measurement could have misled. One that does not hold makes it invalid."""

    name: str
    holds: bool
    detail: str
    arm: str | None = None


class GateVerdict(Struct, kw_only=True):
    name: str
    kind: str
    verdict: Verdict | None
    """None where an earlier gate stopped the trial."""
    results: list[Result] = []
    checks: list[Check] = []
    caveats: list[str] = []
    metrics: dict[str, float] = {}


class TrialVerdict(Struct, kw_only=True):
    name: str
    verdict: Verdict
    rules: int
    labels: list[str]
    problems: list[str]
    """Faults of the trial as a whole, such as a change that could not be reverted."""
    metrics: dict[str, float]
    gates: list[GateVerdict]
