"""Shares reads between a local copy and its source, by which would finish each one first."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic


@dataclass
class _Lane:
    queued: int = 0
    done: int = 0
    busy_seconds: float = 0
    since: float = 0

    def advance(self, queued: int, done: int = 0) -> None:
        now = monotonic()
        if self.queued:
            self.busy_seconds += now - self.since
        self.since = now
        self.queued += queued
        self.done += done

    def wait(self, size: int) -> float:
        return (self.queued + size) * self.busy_seconds / self.done


class Lanes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copy, self._source = _Lane(), _Lane()

    @contextmanager
    def take(self, size: int) -> Iterator[bool]:
        """Gives True if the read should go to the source, and times it."""
        with self._lock:
            if self._copy.done and self._source.done:
                to_source = self._source.wait(size) < self._copy.wait(size)
            else:  # Until both speeds are known, the source is trusted with one read at a time.
                to_source = self._copy.queued > 0 and not self._source.queued
            lane = self._source if to_source else self._copy
            lane.advance(size)
        try:
            yield to_source
        finally:
            with self._lock:
                lane.advance(-size, done=size)
