"""Writes that survive a power cut."""

import errno
import os
from pathlib import Path

from seatrial.errors import naming


def replace(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Leaves the old file or the new, whole."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with (
            naming(path),
            open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
        ):
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """A file's contents, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network filesystems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)
