"""Load from several processes: for more than one core can send, and for background noise."""

import multiprocessing
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection, wait
from typing import Any

import pyarrow as pa

from seatrial.errors import BadInput
from seatrial.measure.load import workloads
from seatrial.measure.load.workloads import Job, Outcome, Sink

_SPAWN = multiprocessing.get_context("spawn")
_HEAD_START = 0.02


def run(job: Job, sink: Sink) -> Outcome:
    size = min(job.workload.processes, job.level.concurrency or job.workload.processes)
    if size == 1:
        return workloads.run(job, sink)
    outcomes: list[Outcome] = []
    with _started(_send_share, [(job, (which, size)) for which in range(size)]) as links:
        working, waiting, stalls = list(links), 0, dict.fromkeys(links, 0.0)
        while working:
            for link in wait(working):
                assert isinstance(link, Connection)
                match _receive(link):
                    case Outcome() as outcome:
                        outcomes.append(outcome)
                        working.remove(link)
                        del stalls[link]
                    case (table, stalled):
                        stalls[link] = stalled
                        if sink(table, min(stalls.values())):
                            _tell(working, None)
                    case _:
                        waiting += 1
            if working and waiting == len(working):
                waiting = 0
                _tell(working, time.monotonic() + _HEAD_START)  # One clock serves every process.
    return Outcome(
        seconds=max(each.seconds for each in outcomes),
        cpu_seconds=sum(each.cpu_seconds for each in outcomes),
        stall=max(each.stall for each in outcomes),
        planned=sum(each.planned for each in outcomes),
        first_logprobs={key: it for each in outcomes for key, it in each.first_logprobs.items()},
    )


def _send_share(link: Connection, job: Job, share: tuple[int, int]) -> object:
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

    return workloads.run(job, sink, share, start)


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
