"""Runs a workload at one level, and hands its records on as they come."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa

from seatrial.evidence import requests
from seatrial.measure.load import script
from seatrial.measure.load.calls import Audience, Writer
from seatrial.measure.load.client import Client
from seatrial.measure.load.script import Conversation
from seatrial.measure.load.stream import Stream
from seatrial.plan.workloads import AnyWorkload, Level, Restore, Synthetic

Sink = Callable[[pa.Table, float], bool]
"""Takes finished requests and how long no token has come. Returns True to stop the run."""

_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Job:
    audience: Audience
    workload: AnyWorkload
    level: Level
    salt: int
    """Decides the words. The lengths and the times follow from the workload's seed and `round`."""
    round: int = 0
    phase: Literal["fill", "measure"] = "measure"
    share: tuple[int, int] = (0, 1)
    """Which of how many senders this is. It takes every so many of the conversations."""


@dataclass
class Outcome:
    waves: list[float] = field(default_factory=list)
    """How long each took."""
    cpu_seconds: float = 0.0
    stall: float = 0.0
    planned: int = 0
    """Requests in the conversations that were begun."""
    first_logprobs: dict[int, dict[str, float]] = field(default_factory=dict)
    """For a restore, by conversation, of those that succeeded."""

    @property
    def seconds(self) -> float:
        return sum(self.waves)


def run(job: Job, sink: Sink, start: Callable[[], float] = time.monotonic) -> Outcome:
    """`start` gives the moment at which all senders begin a wave."""
    workload, outcome, rows = job.workload, Outcome(), list[requests.Request]()
    writer, (which, of) = Writer(job.audience, workload, job.salt), job.share

    def finished(stream: Stream) -> None:
        rows.append(stream.record)
        if isinstance(workload, Restore) and not stream.record.error:
            outcome.first_logprobs[stream.record.index] = stream.first_logprobs
        if len(rows) >= _ROWS_AT_ONCE:
            client.stopped |= hand_on(0)

    def hand_on(stalled: float) -> bool:
        table = requests.table(rows)
        rows.clear()
        return sink(table, stalled)

    def counted(conversation: Conversation) -> Conversation:
        outcome.planned += len(conversation.asks)
        return conversation

    concurrency = job.level.concurrency and len(range(which, job.level.concurrency, of))
    if concurrency and isinstance(workload, Restore) and job.phase != "fill":
        concurrency += 1  # Its part of a wave may be one more, and all of it wakes at once.
    client = Client(
        job.audience.endpoints,
        concurrency=concurrency,
        timeout=workload.timeout,
        retries=workload.retries,
        finished=finished,
        pulse=hand_on,
    )
    cpu = time.process_time()
    with closing(client):
        for wave in _waves(job):
            ours = (counted(it) for it in wave if it.number % of == which)
            client.prepare(map(writer.call, ours))
            outcome.waves.append(client.run(start(), outcome.seconds))
    hand_on(0)
    outcome.cpu_seconds, outcome.stall = time.process_time() - cpu, client.stall
    return outcome


def _waves(job: Job) -> list[Iterator[Conversation]]:
    """Each starts when the last has ended."""
    workload = job.workload
    if isinstance(workload, Synthetic):
        return [script.synthetic(workload, job.level, job.round)]
    if not isinstance(workload, Restore):
        return [script.trace(workload, job.level, job.audience.vocabulary, job.audience.folder)]
    if job.phase == "fill":
        return [script.restore(workload, range(workload.conversations), 1, again=False)]
    waves = workload.waves(job.level)
    return [script.restore(workload, wave, workload.output_tokens, again=True) for wave in waves]
