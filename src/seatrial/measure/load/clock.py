"""Kernel receive timestamps, brought onto the monotonic clock."""

import socket
import struct
import time

SO_TIMESTAMPNS = 35  # Not in the socket module. The same on x86 and Arm.
_TIMESPEC = struct.Struct("@ll")
ANCILLARY_SPACE = socket.CMSG_SPACE(_TIMESPEC.size)
Ancillary = list[tuple[int, int, bytes]]
_STEP = 0.5e-3


class StampClock:
    """The kernel stamps with wall-clock time, which can step. Around a step, stamps are refused."""

    def __init__(self) -> None:
        self._offset = _wall_offset()

    def arrivals(self, reads: list[Ancillary]) -> list[float]:
        """When the data of each of these reads, just made, came. Zero where that is not known."""
        earlier, offset = self._offset, _wall_offset()
        self._offset = offset
        if abs(offset - earlier) > _STEP * 1e9:
            return [0.0] * len(reads)
        whole, part = divmod(offset, 10**9)
        stamps = [_TIMESPEC.unpack(each[0][2]) if each else (whole, part) for each in reads]
        return [seconds - whole + (nanoseconds - part) * 1e-9 for seconds, nanoseconds in stamps]


def _wall_offset() -> int:
    """Read again if the thread was preempted between the two clocks."""
    while True:
        before, wall, after = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if after - before < 100_000:
            return wall - (before + after) // 2
