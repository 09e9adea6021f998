"""How long a model takes to load, cold, from the storage behind a folder."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seatrial.errors import BadInput
from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import PathProbe
from seatrial.plan.values import Bytes, Lower, Text
from seatrial.units import Unit

Library = Literal["seatrial", "safetensors"]


class ModelProbe(PathProbe):
    model: Text | None = None
    """A folder or hub id. Without one, a synthetic model of `size`."""
    size: Annotated[Bytes, Field(ge=1 << 20)] | None = None
    library: Annotated[Library, Lower] = "seatrial"
    ranks: Annotated[int, Field(ge=1, le=64)] = 1

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if self.model and self.size:
            raise BadInput("size is for a synthetic model. Give a model or a size, not both.")
        return self

    def synthetic_size(self) -> int:
        return 0 if self.model else self.size or 10**9


class Settings(ModelProbe):
    kind: Literal["weights"] = "weights"

    def catalogue(self) -> Catalogue:
        return Catalogue(
            Metric("load_time", Unit.SECONDS, "lower", "time to load the model, cold"),
            Metric("load_bandwidth", Unit.BANDWIDTH, "higher", "model bytes loaded a second"),
        )

    def bytes_written(self) -> int:
        return self.synthetic_size()
