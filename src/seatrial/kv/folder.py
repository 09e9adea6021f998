"""Claims a folder for a store, and keeps the files in it within a budget."""

import fcntl
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.kv import segment
from seatrial.kv.segment import Segment

FORMAT = 1
_MARKER = "seatrial-kv.json"


def claim(folder: Path) -> None:
    """Makes the last level only: a missing parent is usually a disk that isn't mounted."""
    if not folder.parent.is_dir():
        raise BadInput(f"KV tier {folder}: {folder.parent} does not exist. Mount or create it.")
    folder.mkdir(mode=0o700, exist_ok=True)
    with locked(folder) as marker:
        if text := os.read(marker, 4096):
            _check_format(folder, text)
        else:
            os.write(marker, json.dumps({"format": FORMAT}).encode())
            os.fsync(marker)


def _check_format(folder: Path, text: bytes) -> None:
    try:
        found = json.loads(text)["format"]
    except (ValueError, TypeError, KeyError):
        raise BadInput(
            f"{folder / _MARKER} is damaged. Delete it to use the store again."
        ) from None
    if found != FORMAT:
        raise BadInput(
            f"KV tier {folder} has format {found}, and this Seatrial reads {FORMAT}. "
            "Upgrade Seatrial, or use another folder."
        )


@contextmanager
def locked(folder: Path) -> Iterator[int]:
    """Keeps other processes from spending the same budget at once. Yields the open marker."""
    marker = os.open(folder / _MARKER, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(marker, fcntl.LOCK_EX)
        yield marker
    finally:
        os.close(marker)


def surplus(folder: Path, allowed: int, spare: Collection[Path]) -> list[Segment] | None:
    """The segments to delete so that the rest fit, or None if the spared and open ones do not."""
    segments = segment.scan(folder)
    excess = sum(size for _, size in segments) - allowed
    chosen = []
    for candidate, size in segments:
        if excess > 0 and candidate.path not in spare and not candidate.is_open():
            chosen.append(candidate)
            excess -= size
    return chosen if excess <= 0 else None


def sync(folder: Path) -> None:
    """Makes the names of new files durable."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
