"""A number of the account, ready to show."""

import math

from seatrial.evidence.cost import Figure
from seatrial.phrase import Phrase
from seatrial.units import Unit, show


def figure(metric: str, meaning: Phrase, unit: Unit, value: float, currency: str | None) -> Figure:
    if math.isfinite(value):
        return Figure(metric, meaning, unit, value, shown(value, unit, currency))
    word = Phrase("unknown") if math.isnan(value) else Phrase("no finite value")
    return Figure(metric, meaning, unit, None, word)


def shown(value: float, unit: Unit, currency: str | None) -> str:
    if unit is Unit.SECONDS and value >= 2 * 86400:
        return Phrase("{days:,.0f} days", days=value / 86400)
    return f"{show(value, unit)} {currency}" if unit is Unit.MONEY else show(value, unit)
