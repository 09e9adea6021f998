"""Turns a request to stop into an orderly end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failed request."""


class Guard:
    """While armed, a signal raises Interrupted and disarms it. Otherwise signals are ignored."""

    armed = True

    def handle(self, number: int, _: FrameType | None) -> None:
        if self.armed:
            self.armed = False
            raise Interrupted(f"The trial was stopped by {signal.Signals(number).name}.")


@contextmanager
def interruptible() -> Iterator[Guard]:
    guard = Guard()
    # One that was ignored stays so: that is how nohup keeps a soak alive.
    heeded = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, guard.handle) for number in heeded}
    try:
        yield guard
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
