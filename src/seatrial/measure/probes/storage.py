"""Sequential bandwidth of the storage behind a folder."""

import os
import time
from pathlib import Path

from seatrial.evidence.records import StorageResult
from seatrial.measure import devices
from seatrial.measure.scratch import ScratchFile


def probe(folder: Path, size: int, duration: float) -> StorageResult:
    """Writes a file of its own once, flush included, then reads it for `duration` seconds."""
    backing = {str(folder): devices.backing(folder)}
    with ScratchFile(folder, size) as scratch:
        began = time.monotonic()
        scratch.fill()
        write_seconds = time.monotonic() - began
        before = devices.counters(backing, [os.getpid()])
        began = time.monotonic()
        read_bytes = scratch.read(duration)
        return StorageResult(
            path=str(folder),
            tool="directio",
            direct=scratch.direct,
            written_bytes=scratch.size,
            write_seconds=write_seconds,
            read_bytes=read_bytes,
            read_seconds=time.monotonic() - began,
            reads=devices.since(before, devices.counters(backing, [os.getpid()])),
        )
