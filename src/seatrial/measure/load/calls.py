"""Puts a conversation into words, and the words into HTTP requests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from seatrial.evidence.requests import Request
from seatrial.measure.load.endpoint import Endpoint
from seatrial.measure.load.prompts import Vocabulary
from seatrial.measure.load.script import Conversation
from seatrial.plan.workloads import AnyWorkload, Restore

_TOP_LOGPROBS = 5


@dataclass(frozen=True)
class Audience:
    """Whom a workload speaks to, and in what words."""

    endpoints: Sequence[Endpoint]
    model: str
    vocabulary: Vocabulary
    folder: Path = Path()
    """Where a trace's relative path starts."""
    stride: int = 1
    """How many nodes have engines of their own at these addresses."""


@dataclass(slots=True)
class Call:
    record: Request
    endpoint: int
    message: bytes
    due: float | None = None
    """Seconds into the run, or for a later turn, after the answer before it."""
    follow: "Callable[[str], Call] | None" = None
    """Makes the next turn from this one's answer."""
    private: bool = False
    """It holds someone's real words, which a server's error may quote."""


class Writer:
    def __init__(self, audience: Audience, workload: AnyWorkload, salt: int) -> None:
        self._vocabulary, self._salt = audience.vocabulary, salt
        self._stride = audience.stride
        self._chat = workload.api == "chat"
        path = "/v1/chat/completions" if self._chat else "/v1/completions"
        self._heads = [head(endpoint, path) for endpoint in audience.endpoints]
        fields: dict[str, object] = {"model": audience.model, "ignore_eos": True, "temperature": 0}
        if isinstance(workload, Restore):
            chat = {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
            fields |= chat if self._chat else {"logprobs": _TOP_LOGPROBS}
        self._fields = fields | {"stream_options": {"include_usage": True}} | workload.body

    def call(self, conversation: Conversation, said: tuple[str, ...] = (), tokens: int = 0) -> Call:
        """`said` is the questions and answers so far, of which the questions had `tokens`."""
        turn = len(said) // 2
        ask = conversation.asks[turn]
        said = (*said, self._words(ask.keys, ask.lengths, first=not turn) + ask.text)
        record = Request(conversation.number, 0.0, streamed=conversation.stream)
        record.asked_input = tokens + sum(ask.lengths) + ask.text_tokens
        record.asked_output = ask.output_tokens
        answers = sum(earlier.output_tokens for earlier in conversation.asks[:turn])
        record.reusable = ask.reusable + tokens + answers

        fields = self._fields | {"max_tokens": ask.output_tokens, "stream": conversation.stream}
        if not conversation.stream:
            fields["stream_options"] = None
        if self._chat:
            roles = ("user", "assistant")
            fields["messages"] = [
                {"role": roles[n % 2], "content": it} for n, it in enumerate(said)
            ]
        else:
            fields["prompt"] = "".join(said)
        body = msgspec.json.encode({name: it for name, it in fields.items() if it is not None})
        # By number, so that a conversation stays with the instance that holds its KV.
        which = conversation.number // self._stride % len(self._heads)
        call = Call(record, which, message(self._heads[which], body))
        call.private = bool(ask.text)
        call.due = ask.think_time if turn else conversation.due
        if turn + 1 < len(conversation.asks):
            call.follow = lambda answer: self.call(
                conversation, (*said, answer), record.asked_input
            )
        return call

    def _words(self, keys: list[int], lengths: list[int], *, first: bool) -> str:
        if not keys:
            return ""
        text = self._vocabulary.text(keys, lengths, self._salt)
        spare = min(self._vocabulary.overhead, sum(lengths) - 1) if first else 0
        return text.rsplit(" ", spare)[0]


def head(endpoint: Endpoint, path: str) -> bytes:
    lines = [f"POST {endpoint.root}{path} HTTP/1.1", *map(": ".join, endpoint.headers().items())]
    return "\r\n".join(lines).encode()


def message(head: bytes, body: bytes) -> bytes:
    return b"%b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(body), body)
