"""The thread that looks after a tier, so that callers wait on storage for a bounded time only."""

import time
from collections.abc import Callable
from threading import Condition

from seatrial.kv import threads

PATIENCE = 0.1  # The longest that a caller waits for a round.
_WAITING_SHARE = 0.05  # And the share of its time that a caller in a tight loop spends waiting.


class Watch:
    """Runs a round every `interval` seconds, and whenever asked."""

    def __init__(self, round_: Callable[[], None], interval: float) -> None:
        self._round, self._interval = round_, interval
        self._changed = Condition()
        self._asked = self._served = 0
        self._late = self._closed = False
        self._paid_until = 0.0
        threads.start("watch", self._run)

    def ask(self) -> int:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            return self._asked

    def wait(self, *, needed: bool) -> None:
        """For a round that starts after this call, unless the last was late or we wait too much."""
        began = time.monotonic()
        if self._late or (self._paid_until > began and not needed):
            return
        with self._changed:
            ticket = self.ask()
            self._late = not self._changed.wait_for(lambda: self._served >= ticket, PATIENCE)
        if not needed:
            credit = began - 2 * PATIENCE / _WAITING_SHARE
            cost = (time.monotonic() - began) / _WAITING_SHARE
            self._paid_until = max(self._paid_until, credit) + cost

    def close(self) -> None:
        self._closed = self._late = True
        self.ask()

    def _run(self) -> None:
        took = 0.0
        while True:
            with self._changed:
                pause = max(self._interval, min(10 * took, 10 * self._interval))
                self._changed.wait_for(lambda: self._asked > self._served, pause)
                ticket, began = self._asked, time.monotonic()
            if self._closed:
                return
            self._round()
            took = time.monotonic() - began
            with self._changed:
                self._served, self._late = ticket, False
                self._changed.notify_all()
