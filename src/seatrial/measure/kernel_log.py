"""New lines of the kernel log, and which of them are faults."""

import os
import re
from pathlib import Path

KMSG = Path("/dev/kmsg")
_FAULT = re.compile(
    r"Out of memory: Kill|out of memory: Kill|NVRM: Xid|GPU reset begin|amdgpu.*ring \S+ timeout"
    r"|I/O error|nvme\d+: .*(timeout|[Rr]econnecting|error recovery|resetting controller)"
    r"|AER: .*Uncorrect|Hardware Error|EDAC.* UE |soft lockup|blocked for more than|Oops|kernel BUG"
)
_ERROR_LEVEL = 3


def is_fault(level: int, message: str) -> bool:
    """Any error of the kernel's counts, since no list of patterns covers every vendor's driver."""
    return level <= _ERROR_LEVEL or bool(_FAULT.search(message))


def faults_since(sequence: int | None, kmsg: Path = KMSG) -> tuple[int, list[str]] | None:
    """The last line's number and the faults after `sequence`, or None if the log is unreadable."""
    try:
        entries = _entries(kmsg)
    except OSError:
        return None
    if not entries:
        return None
    if sequence is None:
        return entries[-1][0], []
    if entries[0][0] > sequence + 1:
        return None  # The ring has wrapped, and what was lost may have held a fault.
    new = [entry for entry in entries if entry[0] > sequence]
    return entries[-1][0], [message for _, level, message in new if is_fault(level, message)]


def _entries(kmsg: Path) -> list[tuple[int, int, str]]:
    descriptor = os.open(kmsg, os.O_RDONLY | os.O_NONBLOCK)
    chunks = []
    try:
        while chunk := os.read(descriptor, 1 << 16):
            chunks.append(chunk)
    except BlockingIOError:
        pass
    finally:
        os.close(descriptor)
    lines = re.findall(r"^(\d+),(\d+),[^;]*;(.*)", b"".join(chunks).decode(errors="replace"), re.M)
    return [(int(number), int(priority), message) for priority, number, message in lines]
