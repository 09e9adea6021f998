"""Turns a request to stop into an orderly end."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failed request."""


@contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """The first signal raises Interrupted. After that, or after the yielded call, none does."""
    armed = True

    def disarm() -> None:
        nonlocal armed
        armed = False

    def handle(number: int, _: FrameType | None) -> None:
        if armed:
            disarm()
            raise Interrupted(signal.Signals(number).name)

    # One that was ignored stays so: that is how nohup keeps a soak alive.
    heeded = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    earlier = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield disarm
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
