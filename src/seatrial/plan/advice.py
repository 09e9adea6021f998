"""The `advice:` section of a plan: the thresholds of the starting rules."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from seatrial.errors import BadInput
from seatrial.plan.values import Bytes, Section, Share, _quantity
from seatrial.units import Unit


class Thresholds(Section):
    idle: Share = 0.2
    low_hit_rate: Share = 0.7
    high_hit_rate: Share = 0.9
    least_reuse: Share = 0.05
    """The share of input tokens that a cache must gain to be worth having."""
    least_share: Share = 0.25
    """The share of TTFT from which a resource is named."""
    local_capacity: Bytes = 30 * 10**12
    """The NVMe that one server can hold."""
    object_bandwidth: Annotated[float, Field(gt=0), _quantity(Unit.BANDWIDTH, float)] = 1e9
    """What object storage gives one server."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low_hit_rate > self.high_hit_rate:
            raise BadInput('"low_hit_rate" cannot be above "high_hit_rate".')
        return self
