"""Processes that begin a piece of work at one moment, as the ranks of a job do."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, ProcessPoolExecutor, wait
from importlib import import_module
from multiprocessing.synchronize import Barrier
from typing import Any, Self, TypeVar

from seatrial.errors import BadInput

_Result = TypeVar("_Result")
_place: tuple[int, Barrier]


class Ranks:
    """`module` holds the work, and is imported before any of it is timed."""

    def __init__(self, count: int, module: str) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would inherit torch's threads.
        self._barrier = context.Barrier(count)
        self._pools = [
            ProcessPoolExecutor(1, context, _join, (rank, self._barrier, module))
            for rank in range(count)
        ]
        self.pids: list[int] = []

    def each(self, work: Callable[..., _Result], *arguments: object) -> tuple[list[_Result], float]:
        """What `work(rank, count, *arguments)` gave, and the time from first start to last end."""
        try:
            pending = [pool.submit(_timed, work, *arguments) for pool in self._pools]
            done, _ = wait(pending, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
        except BrokenExecutor:
            raise BadInput("A rank died, perhaps for want of memory. Use a smaller size.") from None
        results, starts, ends = zip(*(future.result() for future in pending), strict=True)
        return list(results), max(ends) - min(starts)

    def __enter__(self) -> Self:
        self.pids = [it.result() for it in [pool.submit(os.getpid) for pool in self._pools]]
        return self

    def __exit__(self, *_: object) -> None:
        # Ranks keep nothing, and after a failure the rest may be waiting for one that is gone.
        for child in multiprocessing.active_children():
            if child.pid in self.pids:
                child.kill()
        for pool in self._pools:
            pool.shutdown()


def _join(rank: int, barrier: Barrier, module: str) -> None:
    global _place
    _place = rank, barrier
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    share = max(1, len(os.sched_getaffinity(0)) // barrier.parties)
    os.environ.setdefault("OMP_NUM_THREADS", str(share))
    import_module(module)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _timed(work: Callable[..., Any], *arguments: object) -> tuple[Any, float, float]:
    rank, barrier = _place
    barrier.wait()
    began = time.monotonic()
    return work(rank, barrier.parties, *arguments), began, time.monotonic()
