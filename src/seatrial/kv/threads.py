"""Threads that may never come back. A call into a hung mount cannot be interrupted, only left."""

import errno
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Lock, Thread, get_ident
from typing import Any, TypeVar

from seatrial.errors import BadInput, explain

log = logging.getLogger("seatrial.kv")
_Result = TypeVar("_Result")


def start(name: str, work: Callable[..., object], *arguments: object) -> Thread:
    """A daemon, since Python waits at exit for every other thread, an executor's too."""
    thread = Thread(target=work, args=arguments, name=f"seatrial-{name}", daemon=True)
    thread.start()
    return thread


def running() -> Future[Any]:
    """A future that cannot be cancelled: its buffers are in use until it is done."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def report(tier: str, error: Exception) -> None:
    """A fault of the storage takes a line, and a bug of ours keeps its traceback."""
    trace = None if isinstance(error, OSError | BadInput) else error
    text = explain(error).removeprefix(f"{tier}: ")
    log.warning("KV tier %s: %s", tier, text, exc_info=trace)


class Pool:
    def __init__(self, name: str, size: int) -> None:
        self._work: SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = SimpleQueue()
        self._threads = [start(name, self._serve) for _ in range(size)]

    def submit(self, work: Callable[[], _Result]) -> Future[_Result]:
        self._work.put((future := running(), work))
        return future

    def close(self) -> None:
        for _ in self._threads:
            self._work.put(None)

    def _serve(self) -> None:
        while item := self._work.get():
            try:
                item[0].set_result(item[1]())
            except Exception as error:
                item[0].set_exception(error)
            del item  # It may hold a caller's buffers.


class Pulse:
    """Wraps calls into storage, to tell another thread how long the oldest has been silent."""

    def __init__(self) -> None:
        self._since: dict[int, float] = {}

    def beat(self) -> None:
        self._since[get_ident()] = time.monotonic()

    def silence(self) -> float:
        now = time.monotonic()
        return now - min(self._since.copy().values(), default=now)

    def __enter__(self) -> None:
        self.beat()

    def __exit__(self, *_: object) -> None:
        self._since.pop(get_ident(), None)


def no_answer(tier: str) -> TimeoutError:
    return TimeoutError(errno.ETIMEDOUT, "No answer within the deadline", tier)


def result(
    future: Future[_Result],
    pulse: Pulse,
    deadline: float,
    tier: str,
    meanwhile: Callable[[], None] = lambda: None,
) -> _Result:
    """Waits for as long as the storage keeps answering."""
    while pulse.silence() < deadline:
        meanwhile()
        if wait([future], min(0.25, deadline / 20)).done:
            return future.result()
    raise no_answer(tier)


class Lease:
    """The right to use a caller's buffers. The caller hears nothing until it has ended for all."""

    def __init__(self) -> None:
        self.future: Future[int] = running()
        self._lock = Lock()
        self._users = 0
        self._result: int | None = None

    @property
    def ended(self) -> bool:
        return self._result is not None

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Says whether the buffers are still ours. Nothing done inside may hang."""
        with self._lock:
            ours = not self.ended
            self._users += ours
        try:
            yield ours
        finally:
            with self._lock:
                self._users -= ours
                result = self._result if ours and not self._users else None
            if result is not None:
                self.future.set_result(result)

    def end(self, result: int) -> None:
        """Only the first call counts."""
        with self.held() as ours, self._lock:
            if ours and not self.ended:
                self._result = result
