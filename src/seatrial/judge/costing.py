"""From the plan's prices and a run's readings to the metrics of cost and energy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seatrial.judge.readings import Reading
from seatrial.plan.cost import HOURS_A_YEAR, Cost, Item
from seatrial.plan.schema import Plan


@dataclass(frozen=True, slots=True)
class Rates:
    """What some things cost for each hour of work. Unknown is NaN."""

    price: float = math.nan
    """Paid up front."""
    amortised: float = math.nan
    rent: float = math.nan
    watt_hour: float = math.nan
    unmetered_watts: float = 0.0

    def running(self, watts: float) -> float:
        """Where no electricity is paid for, the power need not be known."""
        return self.rent + (self.watt_hour and self.watt_hour * watts)

    def hourly(self, watts: float) -> float:
        return self.amortised + self.running(watts)


def of_items(cost: Cost, items: Sequence[Item]) -> Rates:
    def total(amounts: list[float | None]) -> float:
        return sum(item.count * (it or 0) for item, it in zip(items, amounts, strict=True))

    yearly = total([it.price and it.years and it.price / it.years for it in items])
    kilowatt_hour = math.nan if cost.electricity is None else cost.electricity * cost.pue
    return Rates(
        total([it.price for it in items]),
        yearly / HOURS_A_YEAR / cost.utilisation,
        total([it.on_demand for it in items])
        + total([it.committed for it in items]) / cost.utilisation,
        kilowatt_hour / 1000 if cost.pays_for_power(items) else 0.0,
        total([it.power for it in items]),
    )


def of_arm(plan: Plan, arm: str) -> Rates:
    """With all that it inherits."""
    stack = plan.stack(arm)
    rates = of_items(plan.cost, plan.cost.items(stack))
    return Rates(unmetered_watts=rates.unmetered_watts) if plan.cost.unpriced(stack) else rates


def value(
    name: str,
    totals: Mapping[str, float],
    seconds: float,
    read: Mapping[str, Reading],
    rates: Rates,
) -> float:
    """Money is set against the requests that met the SLO, and energy against all that finished."""
    watts = read.get("power", Reading()).mean(seconds) + rates.unmetered_watts
    cards = read.get("accelerators.power", Reading()).mean(seconds)
    spent = rates.hourly(watts) * seconds / 3600
    top, bottom = {
        "cost.per_hour": (rates.hourly(watts), 1),
        "cost.per_million_requests": (spent * 1e6, totals["served"]),
        "cost.per_million_tokens": (spent * 1e6, totals["served_tokens"]),
        "power.mean": (watts, 1),
        "energy.per_request": (watts * seconds, totals["ok"]),
        "energy.per_token": (watts * seconds, totals["output_tokens"]),
        "accelerators.energy.per_request": (cards * seconds, totals["ok"]),
    }[name]
    return top / bottom if bottom else top * math.inf
