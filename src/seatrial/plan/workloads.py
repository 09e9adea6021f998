"""The settings of each kind of workload."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from seatrial.errors import BadInput
from seatrial.plan.values import Concurrency, Lower, OneOrMany, Seconds, Section, Tokens


class _Workload(Section):
    input_tokens: Tokens
    output_tokens: Tokens
    concurrency: Annotated[list[Concurrency], OneOrMany] = []
    api: Annotated[Literal["completions", "chat"], Lower] = "completions"
    timeout: Seconds = 1800

    @model_validator(mode="after")
    def _distinct_levels(self) -> Self:
        if len(set(self.concurrency)) < len(self.concurrency):
            raise BadInput('"concurrency" lists a level twice.')
        return self


class Synthetic(_Workload):
    kind: Literal["synthetic"] = "synthetic"
    requests: Annotated[int, Field(gt=0, le=10_000_000)]

    @property
    def levels(self) -> list[int]:
        return self.concurrency or [1]

    def requests_at(self, level: int) -> int:
        return self.requests


class Restore(_Workload):
    kind: Literal["restore"] = "restore"
    conversations: Concurrency

    @property
    def levels(self) -> list[int]:
        return self.concurrency or [self.conversations]

    def requests_at(self, level: int) -> int:
        """Conversations wake in whole waves, and any left over stay asleep."""
        return self.conversations // level * level

    @model_validator(mode="after")
    def _enough_conversations(self) -> Self:
        if max(self.levels) > self.conversations:
            raise BadInput(f"{max(self.levels)} of {self.conversations} conversations cannot wake.")
        return self


Workload = Annotated[Synthetic | Restore, Field(discriminator="kind")]
