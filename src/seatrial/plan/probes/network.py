"""Bandwidth to another machine, over TCP or RDMA."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from seatrial.errors import BadInput
from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import Probe
from seatrial.plan.values import Lower, Name, Seconds
from seatrial.units import Unit


def _host(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,252}|[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*", text, re.A):
        raise BadInput(f'"{text}" is not a host name or address. Give any port apart from it.')
    return text


class Settings(Probe):
    kind: Literal["network"] = "network"
    host: Annotated[str, AfterValidator(_host)]
    port: Annotated[int, Field(gt=0, lt=1 << 16)] | None = None
    transport: Annotated[Literal["tcp", "rdma"], Lower] = "tcp"
    duration: Annotated[Seconds, Field(le=86400)] = 5
    streams: Annotated[int, Field(gt=0, le=128)] = 4
    reverse: bool = False
    device: Name | None = None

    @model_validator(mode="after")
    def _fits_the_transport(self) -> Self:
        if (self.transport == "rdma") != bool(self.device):
            raise BadInput('transport "rdma" and a "device", such as mlx5_0, go together.')
        if self.reverse and self.device:
            raise BadInput('"reverse" is for TCP. For RDMA, probe from the other machine.')
        return self

    def catalogue(self) -> Catalogue:
        return Catalogue(
            Metric("bandwidth", Unit.BANDWIDTH, "higher", "network bandwidth"),
            Metric("retransmits", Unit.COUNT, "lower", "retransmissions", counted=True),
        )
