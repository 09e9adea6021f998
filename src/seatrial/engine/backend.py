"""What the server asks of a back end."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Protocol

from seatrial.kv import Store


@dataclass(frozen=True)
class Card:
    """What a back end says of itself in /v1/models."""

    emulated: bool
    device: str
    dtype: str
    kv_bytes_per_token: int | None
    max_length: int


@dataclass
class Job:
    prompt: list[int]
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    top_logprobs: int = 0
    salt: str | None = None
    cached_tokens: int = 0
    """Set by the back end before its first token."""


@dataclass(frozen=True)
class Token:
    text: str
    """What this token adds to the answer: empty in the middle of a character."""
    name: str
    logprob: float
    top: dict[str, float] = field(default_factory=dict)
    ends: bool = False


class Backend(Protocol):
    card: Card
    store: Store | None

    def encode(self, prompt: str | list[int]) -> list[int]: ...

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]: ...

    def generate(self, job: Job) -> AsyncGenerator[Token, None]: ...

    async def finish_saves(self) -> None:
        """Returns when the KV of every request answered so far has been handed to the store."""
