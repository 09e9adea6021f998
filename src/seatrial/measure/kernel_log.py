"""New lines of the kernel log, and which of them are faults."""

import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

KMSG = Path("/dev/kmsg")
_HARD = re.compile(
    r"ut of memory: Kill|NVRM: Xid|GPU reset begin|AER: .*Uncorrect|EDAC.* UE |Oops|kernel BUG"
)
_SOFT = re.compile(
    r"amdgpu.*ring \S+ timeout|I/O error|Hardware Error|soft lockup|blocked for more than"
    r"|nvme\d+: .*(timeout|[Rr]econnecting|error recovery|resetting controller)"
)
_ERROR_LEVEL = 3


class Line(NamedTuple):
    level: int
    message: str

    @property
    def is_hard(self) -> bool:
        """Out of memory, a device reset or an uncorrectable error."""
        return bool(_HARD.search(self.message))

    @property
    def is_fault(self) -> bool:
        """Any error of the kernel's counts: no list of patterns covers every vendor's driver."""
        return self.level <= _ERROR_LEVEL or self.is_hard or bool(_SOFT.search(self.message))


def new_lines() -> list[Line] | None:
    """Since the last call, or at first all. None if unreadable, or if some were lost."""
    try:
        return _read(_follower(KMSG))
    except OSError:
        return None


def tail(count: int = 500) -> str:
    try:
        descriptor = _follower.__wrapped__(KMSG)
    except OSError as error:
        return f"{KMSG} could not be read: {error.strerror}.\n"
    try:
        return "".join(f"<{level}> {message}\n" for level, message in _read(descriptor)[-count:])
    finally:
        os.close(descriptor)


@cache
def _follower(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def _read(descriptor: int) -> list[Line]:
    chunks = []
    try:
        while chunk := os.read(descriptor, 1 << 16):
            chunks.append(chunk)
    except BlockingIOError:
        pass
    lines = re.findall(r"^(\d+),\d+,[^;]*;(.*)", b"".join(chunks).decode(errors="replace"), re.M)
    return [Line(int(priority), message) for priority, message in lines]
