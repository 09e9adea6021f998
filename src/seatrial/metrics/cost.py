"""What a run of requests costs, in money and in energy."""

from seatrial.metrics.metric import Metric
from seatrial.units import Unit

MONEY = (
    Metric("cost.per_hour", Unit.MONEY, "lower", "cost an hour"),
    Metric("cost.per_million_requests", Unit.MONEY, "lower", "cost of a million requests"),
    Metric("cost.per_million_tokens", Unit.MONEY, "lower", "cost of a million output tokens"),
)
PLATFORM = (
    Metric("power.mean", Unit.WATTS, "lower", "mean power"),
    Metric("energy.per_request", Unit.JOULES, "lower", "energy a request"),
    Metric("energy.per_token", Unit.JOULES, "lower", "energy an output token"),
)
CARDS = Metric(
    "accelerators.energy.per_request", Unit.JOULES, "lower", "energy a request, cards alone"
)
COST = (*MONEY, *PLATFORM, CARDS)
