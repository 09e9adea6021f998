"""How long a checkpoint takes to save and restore on the storage behind a folder."""

from typing import Literal

from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probes.weights import ModelProbe
from seatrial.units import Unit


class Settings(ModelProbe):
    kind: Literal["checkpoint"] = "checkpoint"

    def catalogue(self) -> Catalogue:
        return Catalogue(
            Metric("save_time", Unit.SECONDS, "lower", "time until a checkpoint is durable"),
            Metric("stall_time", Unit.SECONDS, "lower", "time that a save stops the trainer"),
            Metric("restore_time", Unit.SECONDS, "lower", "time to restore a checkpoint, cold"),
            Metric("save_bandwidth", Unit.BANDWIDTH, "higher", "bytes made durable a second"),
            Metric("restore_bandwidth", Unit.BANDWIDTH, "higher", "bytes restored a second"),
        )

    def bytes_written(self) -> int:
        return self.synthetic_size()
