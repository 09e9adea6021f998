"""Puts one shard on storage, durably, or links it to its twin in an earlier checkpoint."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seatrial import directio
from seatrial.errors import BadInput, naming
from seatrial.weights import manifest
from seatrial.weights.manifest import Record
from seatrial.weights.shards import Location
from seatrial.weights.staging import Image

THREADS = 8
PIECE = 16 << 20
_log = logging.getLogger(__name__)

Twins = dict[bytes, tuple[Path, Record]]
"""An earlier checkpoint's shards, by the checksum of their header."""


class Stored(NamedTuple):
    file: str
    record: Record
    linked: bool


def twins(base: Location | None) -> Twins:
    """A base that cannot be used costs a full save, and never the checkpoint."""
    if base is None:
        return {}
    folder = Path(base).expanduser().absolute()
    with suppress(BadInput, OSError):
        if saved := manifest.read(folder):
            return {it.header: (folder / name, it) for name, it in saved.shards.items()}
    _log.warning("%s is not a Seatrial checkpoint, so every shard will be written.", folder)
    return {}


def put(image: Image, folder: Path, earlier: Twins) -> Stored:
    path, head, blocks = folder / image.file, manifest.digest(image.header), b""
    if head in earlier:
        twin, record = earlier[head]
        blocks = manifest.digests(image.buffer[: image.size])
        if blocks == record.blocks and untouched(twin, record) and _link(twin, path):
            return Stored(image.file, record, linked=True)
    with naming(path), directio.DirectFile(path, create=True, mode=0o666) as file:
        file.reserve(len(image.buffer))
        for at in range(0, len(image.buffer), PIECE):
            file.write([image.buffer[at : at + PIECE]], at)
        file.resize(image.size)
        blocks = blocks or manifest.digests(image.buffer[: image.size])
        file.sync()
        record = Record(image.size, file.stat().st_mtime_ns, head, blocks)
    return Stored(image.file, record, linked=False)


def put_text(path: Path, content: str | bytes) -> None:
    with naming(path), path.open("xb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def untouched(path: Path, record: Record) -> bool:
    """Whether a shard is there and has not been written to since it was saved."""
    with suppress(OSError):
        stat = path.stat()
        return (stat.st_size, stat.st_mtime_ns) == (record.size, record.modified_ns)
    return False


def _link(twin: Path, path: Path) -> bool:
    with suppress(OSError):  # It is on another device, or the filesystem has no links.
        path.hardlink_to(twin.resolve())
        return True
    return False
