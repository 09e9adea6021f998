"""Bandwidth, IOPS and latency of the storage behind a folder."""

from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.metrics import Catalogue, Metric
from seatrial.plan.probe import PathProbe
from seatrial.plan.values import Bytes, Lower, OneOrMany, Seconds, Text, Tokens
from seatrial.units import Unit

PERCENTILES = {"p50": 50.0, "p99": 99.0, "p99.9": 99.9}
MOST_IN_FLIGHT = 1 << 30
_DEPTHS = [1, 32]


class Settings(PathProbe):
    kind: Literal["storage"] = "storage"
    size: Annotated[Bytes, Field(ge=1 << 20)] = 10**9
    duration: Seconds = 5
    """Of each pattern of reads."""
    block_sizes: Annotated[list[Bytes], Field(max_length=16), OneOrMany] = Field(default=[])
    queue_depths: Annotated[
        list[Annotated[int, Field(gt=0, le=1024)]], Field(min_length=1, max_length=16), OneOrMany
    ] = Field(default=_DEPTHS)
    model: Text | None = None
    block_tokens: Tokens = 16
    kv_dtype: Annotated[Dtype | None, Lower] = None
    precondition: Seconds | None = None
    tool: Annotated[Literal["auto", "fio", "directio"], Lower] = "auto"

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if self.queue_depths != _DEPTHS and not self.block_sizes:
            raise BadInput("queue depths apply to block sizes. Give some, such as 4KiB.")
        for block, depth in self.sweep().values():
            if block % 4096:
                raise BadInput(f"a block of {block:,} bytes is no multiple of 4KiB. Write KiB.")
            if block * depth > min(MOST_IN_FLIGHT, self.size):
                raise BadInput(
                    f"{depth} blocks of {block:,} bytes are more than the file's size, or than "
                    "1GiB. Lower the depth or the block size."
                )
        return self

    def sweep(self) -> dict[str, tuple[int, int]]:
        """Block size and queue depth, by the prefix of their metrics."""
        found = {}
        for block, depth in product(self.block_sizes, self.queue_depths):
            size = f"{block >> 10}k" if block % (1 << 20) else f"{block >> 20}m"
            found[f"bs{size}.qd{depth}."] = block, depth
        return found

    def catalogue(self) -> Catalogue:
        found = [
            Metric("read_bandwidth", Unit.BANDWIDTH, "higher", "read bandwidth"),
            Metric("write_bandwidth", Unit.BANDWIDTH, "higher", "durable write bandwidth"),
        ]
        for at in [*self.sweep(), *(["kv."] if self.model else [])]:
            found += [
                Metric(f"{at}read_bandwidth", Unit.BANDWIDTH, "higher", "random read bandwidth"),
                Metric(f"{at}read_iops", Unit.IOPS, "higher", "random reads a second"),
                *(
                    Metric(f"{at}read_latency.{it}", Unit.SECONDS, "lower", f"{it} read latency")
                    for it in PERCENTILES
                ),
            ]
        if self.model:
            found.append(Metric("kv.token_rate", Unit.TOKEN_RATE, "higher", "KV read a second"))
        return Catalogue(*found)

    def bytes_written(self) -> int:
        return self.size
