"""Load from several processes: for more than one core can send, and for background noise."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import pyarrow as pa

from seatrial.errors import BadInput
from seatrial.evidence import requests
from seatrial.measure.load import workloads
from seatrial.measure.load.workloads import Job, Outcome, Sink
from seatrial.plan.values import MAX_CONCURRENCY

_SPAWN = multiprocessing.get_context("spawn")
_HEAD_START, _LISTEN_SECONDS = 0.02, 0.1


@dataclass
class News:
    """From one machine's processes, since they were last heard."""

    requests: pa.Table
    stalled: float
    """How long none of those at work has had a token."""
    finished: bool
    ready: bool
    """All that are still at work wait to be told when to start."""
    outcomes: list[Outcome]


class Crew:
    """The processes that send one machine's share of a job."""

    def __init__(self, job: Job) -> None:
        (which, of), size, self._stack = job.share, _size(job), ExitStack()
        parts = [(replace(job, share=(which + of * each, of * size)),) for each in range(size)]
        self._links = self._stack.enter_context(_started(_send_share, parts))
        self._stalls, self._waiting = dict.fromkeys(self._links, 0.0), set[Connection]()
        self._heard: SimpleQueue[tuple[Connection, Any]] = SimpleQueue()
        # So that no sender ever blocks on a full pipe while nobody is asking for news.
        for link in self._links:
            Thread(target=self._listen, args=(link,), daemon=True).start()

    def _listen(self, link: Connection) -> None:
        message = None
        while not isinstance(message, Outcome | Exception):
            try:
                message = _receive(link)
            except (BadInput, OSError) as error:
                message = error
            self._heard.put((link, message))

    def hear(self, seconds: float) -> News:
        tables, outcomes, deadline = [requests.table([])], [], time.monotonic() + seconds
        with suppress(Empty):
            while self._stalls.keys() - self._waiting:
                link, message = self._heard.get(timeout=max(0, deadline - time.monotonic()))
                match message:
                    case Exception():
                        raise message
                    case Outcome():
                        outcomes.append(message)
                        del self._stalls[link]
                    case (table, stalled):
                        tables.append(table)
                        self._stalls[link] = stalled
                    case _:
                        self._waiting.add(link)
        busy = [stalled for link, stalled in self._stalls.items() if link not in self._waiting]
        return News(
            pa.concat_tables(tables), min(busy, default=0), not self._stalls, not busy, outcomes
        )

    def tell(self, moment: float | None) -> None:
        """When to start, on this machine's clock, or None to stop."""
        if moment is not None:
            self._stalls, self._waiting = dict.fromkeys(self._stalls, 0.0), set()
        _tell(list(self._stalls), moment)

    def close(self) -> None:
        self._stack.close()


def _size(job: Job) -> int:
    most = job.level.concurrency // job.share[1] if job.level.concurrency else MAX_CONCURRENCY
    return min(job.workload.processes, most)


def run(job: Job, sink: Sink) -> Outcome:
    if _size(job) == 1:
        return workloads.run(job, sink)
    with closing(Crew(job)) as crew:
        return conduct(
            lambda: [crew.hear(_LISTEN_SECONDS)],
            lambda: crew.tell(time.monotonic() + _HEAD_START),
            lambda: crew.tell(None),
            sink,
        )


def conduct(
    hear: Callable[[], list[News]], go: Callable[[], object], halt: Callable[[], object], sink: Sink
) -> Outcome:
    """Starts each wave on every crew at once, and hands their records on."""
    outcomes, halted = list[Outcome](), False
    while True:
        heard = hear()
        outcomes += (outcome for news in heard for outcome in news.outcomes)
        stalled = max(news.stalled for news in heard)
        stop = sink(pa.concat_tables(news.requests for news in heard), stalled)
        if all(news.finished for news in heard):
            break
        if stop and not halted:
            halted = True
            halt()
        if all(news.ready for news in heard):
            go()
    return Outcome(
        waves=list(map(max, zip(*(each.waves for each in outcomes), strict=True))),
        cpu_seconds=sum(each.cpu_seconds for each in outcomes),
        stall=max(each.stall for each in outcomes),
        planned=sum(each.planned for each in outcomes),
        first_logprobs={key: it for each in outcomes for key, it in each.first_logprobs.items()},
    )


def _send_share(link: Connection, job: Job) -> object:
    stopped = False

    def sink(table: pa.Table, stalled: float) -> bool:
        link.send((table, stalled))
        return stopped or link.poll()

    def start() -> float:
        nonlocal stopped
        link.send("ready")
        while (moment := link.recv()) is None:
            stopped = True
        return float(moment)

    return workloads.run(job, sink, start)


@contextmanager
def background(job: Job) -> Iterator[list[int]]:
    """Repeats a job meanwhile. Afterwards the list holds how many were answered, and failed."""
    tally: list[int] = []
    with _started(_repeat, [(job,)]) as [link]:
        _receive(link)
        yield tally
        _tell([link], None)
        tally += _receive(link)


def _repeat(link: Connection, job: Job) -> object:
    ok = failed = 0
    begun = False

    def sink(table: pa.Table, _: float) -> bool:
        nonlocal ok, failed, begun
        for error, ttft in zip(table["error"].to_pylist(), table["ttft"].to_pylist(), strict=True):
            stopped = error and error.startswith("stopped")
            ok += ttft is not None and bool(stopped or not error)
            failed += bool(error and not stopped)
        if not begun:
            begun = True
            link.send("under way")
        return link.poll()

    for round in count():
        workloads.run(replace(job, salt=job.salt ^ round, round=round), sink)
        if link.poll():
            break
    return [ok, failed]


@contextmanager
def _started(work: Any, arguments: list[tuple[Any, ...]]) -> Iterator[list[Connection]]:
    links, processes = [], []
    try:
        for each in arguments:
            ours, theirs = _SPAWN.Pipe()
            process = _SPAWN.Process(target=_child, args=(work, theirs, *each), daemon=True)
            process.start()
            theirs.close()
            links.append(ours)
            processes.append(process)
        yield links
    finally:
        for link, process in zip(links, processes, strict=True):
            process.kill()
            process.join()
            link.close()


def _child(work: Any, link: Connection, *arguments: Any) -> None:
    """Ends when the parent does, since its link then reads as closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        try:
            link.send(work(link, *arguments))
        except (BadInput, OSError) as error:
            link.send(error)
        while True:  # Closing with a message unread would reset the link before ours is read.
            link.recv()


def _receive(link: Connection) -> Any:
    try:
        message = link.recv()
    except (EOFError, ConnectionError):
        raise BadInput("A load process died. Is the machine out of memory?") from None
    if isinstance(message, Exception):
        raise message
    return message


def _tell(links: list[Connection], message: float | None) -> None:
    for link in links:
        link.send(message)
