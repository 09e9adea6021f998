"""The user's own command, which prints JSON."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from seatrial.errors import BadInput, suggestion
from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import Probe
from seatrial.plan.values import Seconds, Section, Text
from seatrial.units import Unit

_UNITS = [unit.value for unit in Unit if unit is not Unit.TEXT]
_LESS_IS_BETTER = [Unit.SECONDS, Unit.WATTS, Unit.JOULES, Unit.CELSIUS]
_MORE_IS_BETTER = [Unit.BANDWIDTH, Unit.TOKEN_RATE, Unit.REQUEST_RATE, Unit.IOPS, Unit.FLOPS]


def _metric_name(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_.]{0,63}", text):
        raise BadInput(f'the metric "{text}" may have only small letters, digits, "_" and ".".')
    return text


class Figure(Section):
    unit: str
    better: Literal["lower", "higher"]

    @model_validator(mode="before")
    @classmethod
    def _from_unit(cls, value: Any) -> Any:
        value = {"unit": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        if (unit := value.get("unit")) not in _UNITS:
            raise BadInput(f'"{unit}" is not a base unit. {suggestion(str(unit), _UNITS)}')
        if "better" not in value and unit not in _LESS_IS_BETTER + _MORE_IS_BETTER:
            raise BadInput(f"say which way is better, as in {{unit: {unit}, better: lower}}.")
        return {"better": "lower" if unit in _LESS_IS_BETTER else "higher"} | value


class Settings(Probe):
    kind: Literal["command"] = "command"
    command: Text
    # Empty only where every kind's usual metrics are listed, with no settings to go by.
    metrics: dict[Annotated[str, AfterValidator(_metric_name)], Figure] = Field(
        default={}, min_length=1, validate_default=True
    )
    timeout: Seconds = 600

    def catalogue(self) -> Catalogue:
        return Catalogue(
            *(
                Metric(name, Unit(it.unit), it.better, name, counted=it.unit == Unit.COUNT)
                for name, it in self.metrics.items()
            )
        )
