"""How long the engine takes to start, with its model cold. The trial itself takes this one."""

from typing import Literal

from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import PathProbe
from seatrial.units import Unit


class Settings(PathProbe):
    """`path` is the folder of the model that the engine loads."""

    kind: Literal["engine"] = "engine"

    def catalogue(self) -> Catalogue:
        return Catalogue(Metric("ready_time", Unit.SECONDS, "lower", "time to the first answer"))

    def bytes_written(self) -> int:
        return 0
