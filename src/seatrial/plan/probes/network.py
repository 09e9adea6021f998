"""Bandwidth to another machine, over TCP or RDMA."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from seatrial.errors import BadInput
from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import Probe
from seatrial.plan.values import Lower, Name, Seconds, Text
from seatrial.units import Unit


def _host(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,252}|[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*", text, re.A):
        raise BadInput(f'"{text}" is not a host name or address. Give any port apart from it.')
    return text


class Settings(Probe):
    kind: Literal["network"] = "network"
    host: Annotated[str, AfterValidator(_host)] | None = None
    """Without one, the nodes of the cluster are probed in pairs."""
    interface: Text | None = None
    """Between nodes, the one whose address to use. Without one, the address that Ray uses."""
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
        if self.interface if self.host else self.reverse:
            raise BadInput('"reverse" goes with a "host", and "interface" with pairs of nodes.')
        return self

    def catalogue(self) -> Catalogue:
        own = Metric("link_bandwidth", Unit.BANDWIDTH, "higher", "a node's own link, at its best")
        return Catalogue(
            *([] if self.host else [own]),
            Metric("bandwidth", Unit.BANDWIDTH, "higher", "network bandwidth"),
            Metric("retransmits", Unit.COUNT, "lower", "retransmissions", counted=True),
        )
