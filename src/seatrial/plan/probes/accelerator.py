"""Arithmetic, memory and copies on every card, and all-reduce between them."""

from typing import Annotated, Literal

from pydantic import Field

from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import Probe
from seatrial.plan.values import Bytes, Lower, Name, Seconds, Text
from seatrial.units import Unit


class Settings(Probe):
    kind: Literal["accelerator"] = "accelerator"
    device: Name | None = None
    """torch's name for the kind, such as cuda or npu. The CPU is used only when it is named."""
    dtype: Annotated[Literal["bfloat16", "float16", "float32"], Lower] = "bfloat16"
    matrix: Annotated[int, Field(ge=64, le=32768)] = 8192
    size: Annotated[Bytes, Field(ge=1 << 20, le=16 << 30)] = 1 << 30
    duration: Annotated[Seconds, Field(le=3600)] = 2
    """Of each measurement on each card."""
    python: Text | None = None
    """One that has the vendor's torch, if it is not Seatrial's own."""

    def catalogue(self) -> Catalogue:
        return Catalogue(
            Metric("matmul", Unit.FLOPS, "higher", "slowest card's dense matrix throughput"),
            Metric("memory_bandwidth", Unit.BANDWIDTH, "higher", "slowest card's memory bandwidth"),
            Metric("host_to_device", Unit.BANDWIDTH, "higher", "slowest copy from pinned memory"),
            Metric("devices", Unit.COUNT, "higher", "cards measured", counted=True),
            Metric("outliers", Unit.COUNT, "lower", "cards 10% behind the rest", counted=True),
            Metric("all_reduce.bandwidth", Unit.BANDWIDTH, "higher", "all-reduce bus bandwidth"),
        )
