"""The `cost:` section of a plan. No price is built in, and one that is missing is unknown."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from seatrial.errors import BadInput, suggestion
from seatrial.metrics import Metric
from seatrial.metrics.cost import MONEY, PLATFORM
from seatrial.plan.telemetry import Power
from seatrial.plan.values import Name, OneOrMany, Section, Text, _quantity
from seatrial.units import Unit

HOURS_A_YEAR = 8760


def _plain(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?", value):
        raise BadInput(
            f'"{value}" is not a plain amount, such as 120000 or 0.85. '
            'Write it with no comma or sign, and give the currency once, in "currency".'
        )
    return value


Amount = Annotated[float, Field(ge=0, le=1e15), BeforeValidator(_plain)]
Count = Annotated[float, Field(ge=0, le=1e6)]


class Item(Section):
    """Something that is bought or rented. Rates are for an hour."""

    name: Text | None = None
    count: Annotated[int, Field(gt=0, le=1_000_000)] = 1
    price: Amount | None = None
    years: Annotated[float, Field(ge=0.01, le=100)] | None = None
    on_demand: Amount | None = None
    committed: Amount | None = None
    power: Annotated[float, Field(ge=0, le=1e9), _quantity(Unit.WATTS, float)] | None = None
    """What it draws that no meter of the plan sees."""

    @property
    def owned(self) -> bool:
        """A rented thing's electricity is in its rate, even where part is paid up front."""
        return self.on_demand is None and self.committed is None

    @model_validator(mode="after")
    def _has_one_price(self) -> Self:
        if self.owned and self.price is None:
            raise BadInput('give a "price" and its "years", or "on_demand" or "committed" an hour.')
        if (self.price is None) != (self.years is None):
            raise BadInput('"price" and "years" go together, so that it can be amortised.')
        if self.on_demand is not None and self.committed is not None:
            raise BadInput('give "on_demand" or "committed". For some of each, list two items.')
        if self.power and not self.owned:
            raise BadInput('a rate includes the electricity. Remove "power".')
        return self


class Cost(Section):
    currency: Annotated[Text, Field(max_length=16)] | None = None
    electricity: Amount | None = None
    """For a kilowatt-hour."""
    pue: Annotated[float, Field(ge=1, le=5)] = 1
    utilisation: Annotated[float, Field(ge=1e-3, le=1), _quantity(Unit.FRACTION, float)] = 1
    """The share of hours in which the platform works. What is not on demand is paid for in all."""
    arms: dict[Name, Annotated[list[Item], Field(max_length=100), OneOrMany]] = {}
    """What each adds to those before it."""
    card: Item | None = None
    """One more card, with its share of a server."""
    cards: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """How many serve the baseline, if not those of the inventory."""
    loads_a_day: Count | None = None
    checkpoints_a_day: Count | None = None

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if (self.arms or self.card) and not self.currency:
            raise BadInput('prices need a "currency", such as EUR or CNY.')
        if self.card and self.card.count != 1:
            raise BadInput('"card" prices one card. Give the number in use as "cards".')
        if self.card and self.card.owned and self.electricity and not self.card.power:
            raise BadInput('"card" needs its "power", or its electricity would count as free.')
        return self

    def items(self, stack: Sequence[str]) -> list[Item]:
        return [item for arm in stack for item in self.arms.get(arm, [])]

    def unpriced(self, stack: Sequence[str]) -> list[str]:
        return [arm for arm in stack if arm not in self.arms]

    def pays_for_power(self, items: Sequence[Item]) -> bool:
        return self.electricity != 0 and any(item.owned for item in items)

    def problems(self, arms: Sequence[str]) -> Iterator[tuple[tuple[str, ...], str]]:
        for arm in self.arms.keys() - arms:
            yield ("cost", "arms", arm), f'unknown arm "{arm}". {suggestion(arm, arms)}'
        if self.arms.get(arms[0]) == []:
            yield ("cost", "arms", arms[0]), "the baseline is not free. Price its servers."


def require_known(metric: Metric, cost: Cost, power: Power, arms: Collection[str]) -> None:
    """Refuses a criterion that these prices and meters could never give a value for."""
    metered = metric in PLATFORM
    if metric in MONEY:
        for arm in cost.unpriced(list(arms)):
            raise BadInput(
                f'"{metric.name}" needs the prices of arm "{arm}" under "cost.arms". '
                "For an arm that adds no cost, write []."
            )
        metered = cost.pays_for_power(cost.items(list(arms)))
        if metered and cost.electricity is None:
            raise BadInput(
                f'"{metric.name}" needs "cost.electricity", the price of a kWh. '
                "Write 0 if the prices include it."
            )
    if metered and not (power.command or power.ipmi or power.redfish):
        raise BadInput(
            f'"{metric.name}" needs the whole platform\'s power. Give "telemetry.power" a BMC or '
            'a meter. The cards\' own readings give only "accelerators.energy.per_request".'
        )
