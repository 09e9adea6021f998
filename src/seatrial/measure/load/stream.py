"""Turns the bytes of one streamed reply, and the times at which they came, into a record."""

import math
from typing import Annotated, Any

import httptools
import msgspec
from msgspec import Struct

from seatrial.evidence.requests import Request

MAX_EVENT_BYTES = 4 << 20
_ERROR_LENGTH = 300
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class _Delta(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Any] | None = None


class _Choice(Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = None


class _Details(Struct, gc=False):
    cached_tokens: _Count | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None
    message: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class Stream:
    """The `on_` methods are httptools' callbacks."""

    def __init__(self, record: Request, sent_at: float, *, keep_text: bool = False) -> None:
        self.record = record
        self.sent_at = sent_at
        self.first_logprobs: dict[str, float] = {}
        self.text: list[str] | None = [] if keep_text else None
        self.last_token: float | None = None
        self.status = 0
        self.ended = False
        self.reusable = False
        self._parser: Any = httptools.HttpResponseParser(self)
        self._header_bytes = 0
        self._line = b""
        self._data = b""
        self._finished = self._amid_answer = False
        self._now = 0.0
        self._tokens_in_read = self._events_after_token = 0

    def feed(self, data: bytes, arrived: float, doubt: float, stamped: bool = True) -> None:
        """The last of `data` came at `arrived`, and the rest up to `doubt` seconds earlier."""
        waiting_for_first = self.last_token is None
        self._now = arrived
        self._tokens_in_read = self._events_after_token = 0
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail("protocol: the reply is not valid HTTP")
        if not self.status:
            self._header_bytes += len(data)
            if self._header_bytes > MAX_EVENT_BYTES:
                self.fail("protocol: the headers are over 4 MiB")
        partial = self._line or self._data or self.text is not None
        self._amid_answer = self.record.answer_ttft is not None and not partial
        # The kernel keeps only the newest stamp of merged segments.
        if self._tokens_in_read and (self._events_after_token or self.ended or not stamped):
            self.record.read_lag = max(self.record.read_lag, doubt)
            if waiting_for_first:
                self.record.ttft_lag += max(doubt, 0)

    def take_token(self, data: bytes, arrived: float) -> bool:
        """A short cut for nearly every read: one whole HTTP chunk, of one more token of the answer.

        Takes nothing and returns False for anything else, which is then for `feed`.
        """
        size, _, rest = data.partition(b"\r\ndata:")
        last, record = self.last_token, self.record
        try:
            if not (
                self._amid_answer and last and last <= arrived and size == b"%x" % (len(rest) + 3)
            ):
                return False
            event = _decode(rest)
            [choice] = event.choices or []
        except (ValueError, msgspec.DecodeError, RecursionError):
            return False
        text = choice.text or (choice.delta and choice.delta.content)
        if (
            not text
            or choice.finish_reason
            or event.usage
            or event.error
            or event.object == "error"
            or rest[rest.find(b"\n") :] != b"\n\n\r\n"
        ):
            return False
        record.gaps.append(arrived - last)
        record.latency, self.last_token = arrived - self.sent_at, arrived
        return True

    @property
    def lost_unanswered(self) -> bool:
        lost = (self.record.error or "").startswith(("cut", "connection"))
        return lost and not (self.status or self._header_bytes)

    def closed(self) -> None:
        """The server hung up, which is how a reply with no framing ends."""
        self._end()

    def fail(self, cause: str) -> None:
        self.record.error = self.record.error or " ".join(cause.split())[:_ERROR_LENGTH]
        self.ended, self.reusable, self._parser = True, False, None

    def on_headers_complete(self) -> None:
        if self._parser:
            self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        if self.ended:
            return
        if self.status != 200 or not self.record.streamed:
            self._data = (self._data + body)[:MAX_EVENT_BYTES]
            return
        *lines, self._line = (self._line + body).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._data += line[5:]
            elif line in (b"", b"\r"):
                self._dispatch()
            elif line.startswith((b"error:", b"event: error", b"event:error")):
                self.fail(f"error event: {line.decode(errors='replace')}")
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            self.fail("protocol: an event is over 4 MiB")

    def on_message_complete(self) -> None:
        if self._parser and self.status >= 200:
            self.reusable = self._parser.should_keep_alive()
            self._end()

    def _end(self) -> None:
        if self.status == 200 and not self.ended:
            self.on_body(b"\n")
            self._dispatch()
        if self.status > 200:
            self.fail(f"HTTP {self.status}: {_message(self._data)}")
        elif not self._finished:
            self.fail("cut: the stream ended with neither a finish reason nor [DONE]")
        elif self.last_token is None:
            self.fail("empty: the stream had no token")
        self.record.longest_gap = max(self.record.gaps, default=None)
        self.ended, self._parser = True, None

    def _dispatch(self) -> None:
        data, self._data = self._data, b""
        if not data or self.ended:
            return
        self._events_after_token += self._tokens_in_read > 0
        try:
            event = _decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            if data.strip() == b"[DONE]":
                self._finished = True
            elif data.strip():
                self.fail("protocol: an event is not a completion chunk")
            return
        if event.error or event.object == "error":
            self.fail(f"error event: {_message(data)}")
        elif event.choices:
            self._choice(event.choices[0])
        if usage := event.usage:
            self.record.input_tokens = usage.prompt_tokens
            self.record.output_tokens = usage.completion_tokens
            if usage.prompt_tokens_details:
                self.record.cached_tokens = usage.prompt_tokens_details.cached_tokens

    def _choice(self, choice: _Choice) -> None:
        delta = choice.delta or choice.message
        text = choice.text or (delta and delta.content)
        other = delta and (delta.reasoning or delta.reasoning_content or delta.tool_calls)
        # A token that ends mid-character has log-probabilities and no text yet.
        first = self.last_token is None
        top = _top_logprobs(choice.logprobs) if choice.logprobs and (first or not text) else None
        if text or other or top:
            record, now = self.record, max(self._now, self.last_token or self.sent_at)
            record.latency = now - self.sent_at
            if self.last_token is None:
                record.ttft, self.first_logprobs = record.latency, top or {}
            else:
                record.gaps.append(now - self.last_token)
            if text and record.answer_ttft is None:
                record.answer_ttft = record.latency
            if text and self.text is not None:
                self.text.append(text)
            self.last_token = now
            self._tokens_in_read += 1
        if choice.finish_reason in ("error", "abort"):
            self.fail(f'error event: the finish reason is "{choice.finish_reason}"')
        elif choice.finish_reason:
            if self.last_token and not self._finished:  # The last tokens may have had no text.
                self.record.latency = max(self._now, self.last_token) - self.sent_at
            self._finished = True


def _top_logprobs(logprobs: dict[str, Any]) -> dict[str, float]:
    try:
        if content := logprobs.get("content"):
            pairs = [(entry["token"], entry["logprob"]) for entry in content[0]["top_logprobs"]]
        else:
            pairs = list(logprobs["top_logprobs"][0].items())
        # Two tokens can print alike. The likelier one stands.
        ranked = sorted(pairs, key=lambda pair: pair[1])
        return {str(token): float(value) for token, value in ranked if math.isfinite(value)}
    except (LookupError, TypeError, AttributeError, OverflowError):
        return {}


def _message(body: bytes) -> str:
    try:
        event = _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        event = _Event()
    error = event.error.get("message") if isinstance(event.error, dict) else event.error
    return str(error or event.message or body[:_ERROR_LENGTH].decode(errors="replace"))
