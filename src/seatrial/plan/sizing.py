"""What `seatrial size` is asked."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from seatrial.errors import BadInput
from seatrial.geometry import Dtype
from seatrial.plan.values import (
    Bandwidth,
    Bytes,
    Pause,
    Seconds,
    Section,
    Share,
    Text,
    TokenRate,
    Tokens,
)

_Size = Annotated[Bytes, Field(le=10**18)]


class Sizing(Section):
    model: Text | None = None
    kv_dtype: Dtype | None = None
    tensor_parallel: Annotated[int, Field(gt=0, le=4096)] = 1
    one_copy: bool = False
    kv_bytes_per_token: Annotated[int, Field(gt=0, le=1 << 32)] | None = None

    tokenizer: Text | None = None
    hit_rate: Annotated[Share, Field(gt=0)] | None = None
    capacity: _Size | None = None
    ram: _Size | None = None
    peak_window: Annotated[Seconds, Field(ge=0.001)] = 10
    state_every: Tokens = 512

    conversations: Annotated[int, Field(gt=0, le=10**9)] | None = None
    input_tokens: Tokens | None = None
    bandwidth: Bandwidth | None = None
    latency: Pause = 0
    prefill_rate: TokenRate | None = None
    tflops: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for names in [
            ("hit_rate", "capacity"),
            ("prefill_rate", "tflops"),
            ("kv_bytes_per_token", "model"),
            ("kv_bytes_per_token", "kv_dtype"),
            ("kv_bytes_per_token", "tensor_parallel"),
        ]:
            if self.model_fields_set.issuperset(names):
                raise BadInput("Give --{} or --{}, not both.".format(*names).replace("_", "-"))
        return self
