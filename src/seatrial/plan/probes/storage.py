"""Bandwidth of the storage behind a folder."""

from typing import Annotated, Literal

from pydantic import Field

from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import PathProbe
from seatrial.plan.values import Bytes, Seconds
from seatrial.units import Unit


class Settings(PathProbe):
    kind: Literal["storage"] = "storage"
    size: Annotated[Bytes, Field(ge=1 << 20)] = 10**9
    duration: Seconds = 5

    def catalogue(self) -> Catalogue:
        return Catalogue(
            Metric("read_bandwidth", Unit.BANDWIDTH, "higher", "read bandwidth"),
            Metric("write_bandwidth", Unit.BANDWIDTH, "higher", "durable write bandwidth"),
        )

    def bytes_written(self) -> int:
        return self.size
