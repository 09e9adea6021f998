"""Pushes files out of the caches between them and the medium."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from seatrial.measure.devices import nearest_folder
from seatrial.measure.scratch import ScratchFile


def evict(folder: Path) -> int:
    """Drops a folder's files from the page cache, without root, and returns their size."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            # A file that is missed stays warm, and the count of physical reads then shows it.
            with suppress(OSError):
                if stat.S_ISREG((found := path.stat()).st_mode):
                    size += found.st_size
                    with path.open("rb", buffering=0) as file:
                        os.fdatasync(file.fileno())  # Dirty pages cannot be dropped.
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return size


def displace(folder: Path, device_cache: int) -> None:
    """Writes twice the size of an array's own cache through it."""
    with ScratchFile(nearest_folder(folder), 2 * device_cache) as scratch:
        scratch.fill()
