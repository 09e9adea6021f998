"""What was concluded: the contents of verdict.json."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from seatrial.evidence.advice import Advice
from seatrial.evidence.cost import Account
from seatrial.units import Unit

Verdict = Literal["pass", "inconclusive", "fail", "invalid"]
EMULATED, NOISE_ONLY, STATISTICS_ONLY = "emulated accelerator", "A/A run", "statistics only"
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
    meaning: str = ""
    better: Literal["lower", "higher"] = "lower"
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
    total: Estimate | None = None
    """From the plan's first arm to this one, where other arms lie between."""
    noise: float | None = None
    """The standard deviation of one pair's log ratio."""
    limit: float | None = None


class Check(Struct):
    """A way in which the measurement could have misled. One that does not hold makes it invalid."""

    name: str
    holds: bool
    detail: str
    arm: str | None = None


class NodeTable(Struct):
    """A gate's figures by node. Empty where there is no cluster."""

    columns: dict[str, Unit] = {}
    rows: dict[str, dict[str, float | str]] = {}
    failing: list[str] = []
    outliers: dict[str, list[str]] = {}
    """How each is unlike its peers."""


class GateVerdict(Struct, kw_only=True):
    name: str
    kind: str
    verdict: Verdict | None
    """None where an earlier gate stopped the trial."""
    results: list[Result] = []
    checks: list[Check] = []
    caveats: list[str] = []
    rejected: list[str] = []
    """Arms that did not pass, where the plan says to go on without them."""
    metrics: dict[str, float] = {}
    nodes: NodeTable = field(default_factory=NodeTable)


class TrialVerdict(Struct, kw_only=True):
    name: str
    verdict: Verdict
    rules: int
    labels: list[str]
    history: list[str] = []
    """Earlier attempts and interruptions, in words."""
    problems: list[str] = []
    """Faults of the trial as a whole, such as a change that could not be reverted."""
    metrics: dict[str, float]
    gates: list[GateVerdict]
    cost: Account = field(default_factory=Account)
    advice: Advice = field(default_factory=Advice)
