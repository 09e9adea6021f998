"""What each kind of workload sends."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from seatrial.evidence import requests
from seatrial.measure.load import client
from seatrial.measure.load.endpoint import Endpoint
from seatrial.measure.load.prompts import Vocabulary
from seatrial.measure.load.stream import Stream
from seatrial.plan.workloads import Restore, Synthetic

_TOP_LOGPROBS = 5
_ROWS_AT_ONCE = 256
_PROGRESS_EVERY = 5.0


@dataclass(frozen=True)
class Audience:
    """Whom a workload speaks to, and in what words."""

    endpoints: Sequence[Endpoint]
    model: str
    vocabulary: Vocabulary
    progress: Callable[[str], None] | None = None


@dataclass(frozen=True)
class Load:
    requests: pa.Table
    seconds: float
    cpu_seconds: float
    first_logprobs: list[dict[str, float]]


def synthetic(audience: Audience, workload: Synthetic, level: int, seed: Sequence[int]) -> Load:
    """Unrelated prompts, with `level` in flight."""
    return _send(
        audience, workload, seed, [range(workload.requests)], level, workload.output_tokens
    )


def fill(audience: Audience, workload: Restore, seed: Sequence[int]) -> Load:
    """Has the engine compute each conversation once, gently, so that it saves them all."""
    return _send(audience, workload, seed, [range(workload.conversations)], min(workload.levels), 1)


def wake(audience: Audience, workload: Restore, level: int, seed: Sequence[int]) -> Load:
    """Sends the filled prompts again, in waves of `level` at once."""
    waves = [range(first, first + level) for first in range(0, workload.requests_at(level), level)]
    return _send(audience, workload, seed, waves, level, workload.output_tokens)


def _send(
    audience: Audience,
    workload: Synthetic | Restore,
    seed: Sequence[int],
    waves: list[range],
    level: int,
    output_tokens: int,
) -> Load:
    chat, logprobs = workload.api == "chat", isinstance(workload, Restore)
    fields: dict[str, object] = {
        "model": audience.model,
        "max_tokens": output_tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if logprobs:
        fields |= (
            {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
            if chat
            else {"logprobs": _TOP_LOGPROBS}
        )

    def call(number: int) -> client.Call:
        text = audience.vocabulary.prompt(workload.input_tokens, [*seed, number])
        prompt = {"messages": [{"role": "user", "content": text}]} if chat else {"prompt": text}
        # By number, so that a conversation wakes on the instance that filled it.
        which = number % len(audience.endpoints)
        path = "/v1/chat/completions" if chat else "/v1/completions"
        body = msgspec.json.encode(fields | prompt)
        return client.Call(number, which, client.message(audience.endpoints[which], path, body))

    collected = _Collector(sum(map(len, waves)), logprobs, audience.progress)
    seconds, cpu = 0.0, time.process_time()
    for wave in waves:
        seconds += client.drive(
            audience.endpoints,
            map(call, wave),
            level,
            workload.timeout,
            collected.add,
            elapsed=seconds,
        )
    return Load(collected.table(), seconds, time.process_time() - cpu, collected.first_logprobs)


class _Collector:
    """Packs finished requests into columns as they come, a few at a time."""

    def __init__(self, total: int, logprobs: bool, progress: Callable[[str], None] | None) -> None:
        self.first_logprobs: list[dict[str, float]] = [{}] * total if logprobs else []
        self._total, self._done, self._progress = total, 0, progress
        self._rows: list[requests.Request] = []
        self._packed = [requests.table([])]
        self._reported = time.monotonic()

    def add(self, stream: Stream) -> None:
        self._rows.append(stream.record)
        self._done += 1
        if self.first_logprobs:
            self.first_logprobs[stream.record.index] = stream.first_logprobs
        if len(self._rows) == _ROWS_AT_ONCE:
            self._packed.append(requests.table(self._rows))
            self._rows = []
        if self._progress and (now := time.monotonic()) - self._reported > _PROGRESS_EVERY:
            self._reported = now
            self._progress(f"{self._done} of {self._total} requests")

    def table(self) -> pa.Table:
        return pa.concat_tables([*self._packed, requests.table(self._rows)]).sort_by("index")
