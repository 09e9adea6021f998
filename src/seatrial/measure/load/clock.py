"""Kernel receive timestamps, brought onto the monotonic clock."""

import socket
import struct
import time

SO_TIMESTAMPNS = 35  # Not in the socket module. The same on x86 and Arm.
_TIMESPEC = struct.Struct("@ll")
ANCILLARY_SPACE = socket.CMSG_SPACE(_TIMESPEC.size)
Ancillary = list[tuple[int, int, bytes]]
_STEP = 0.5e-3
_LONGEST_PASS = 0.02  # Bytes still come while those of one poll are being read.


class StampClock:
    """The kernel stamps with wall-clock time, which can step. Around a step, stamps are refused."""

    def __init__(self) -> None:
        self._offset = _wall_offset()
        self.tick()

    def tick(self) -> None:
        """Call between learning that sockets are readable and reading them."""
        offset = _wall_offset()
        self._steady = abs(offset - self._offset) < _STEP * 1e9
        self._offset = offset
        self._latest = time.monotonic() + _LONGEST_PASS

    def arrival(self, ancillary: Ancillary, earliest: float) -> float | None:
        if not (ancillary and self._steady):
            return None
        seconds, nanoseconds = _TIMESPEC.unpack(ancillary[0][2])
        arrived: float = (seconds * 10**9 + nanoseconds - self._offset) / 1e9
        return arrived if earliest <= arrived <= self._latest else None


def _wall_offset() -> int:
    """Read again if the thread was preempted between the two clocks."""
    while True:
        before, wall, after = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if after - before < 100_000:
            return wall - (before + after) // 2
