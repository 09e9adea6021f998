"""Pushes files out of the caches between them and the medium."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from seatrial.measure.scratch import ScratchFile


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache, which needs no root and disturbs nothing else."""
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            # A file that is missed stays warm, and the count of physical reads then shows it.
            with suppress(OSError):
                if stat.S_ISREG(path.stat().st_mode):
                    with path.open("rb", buffering=0) as file:
                        os.fdatasync(file.fileno())  # Dirty pages cannot be dropped.
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def displace(folder: Path, device_cache: int) -> None:
    """Writes twice the size of an array's own cache through it."""
    with ScratchFile(folder, 2 * device_cache) as scratch:
        scratch.fill()
