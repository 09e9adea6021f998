"""What a checkpoint records beside its shards: the standard index, and our checksums."""

from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from seatrial.errors import BadInput

FORMAT = 1
NAME = "seatrial-checkpoint.json"
INDEX = "model.safetensors.index.json"
BLOCK = 1 << 20
DIGEST = 8

_Document = TypeVar("_Document")


class Record(msgspec.Struct, frozen=True):
    """One shard, as it was written."""

    size: int
    modified_ns: int
    header: bytes
    blocks: bytes


class Manifest(msgspec.Struct):
    format: int
    saved_ns: int
    shards: dict[str, Record]


class Index(msgspec.Struct):
    weight_map: dict[str, str]


class _Versioned(msgspec.Struct):
    format: int


def digest(data: bytes | memoryview, seed: int = 0) -> bytes:
    return xxhash.xxh3_64_digest(data, seed)


def digests(data: memoryview) -> bytes:
    return b"".join(digest(data[at : at + BLOCK]) for at in range(0, len(data), BLOCK))


def read(folder: Path) -> Manifest | None:
    """None for a folder that Seatrial did not save."""
    path = folder / NAME
    if not path.exists():
        return None
    if (found := _decode(path, _Versioned).format) != FORMAT:
        raise BadInput(f"{path} is in format {found}, and this reads {FORMAT}. Upgrade Seatrial.")
    return _decode(path, Manifest)


def read_index(path: Path) -> dict[str, str]:
    """Which file holds each tensor."""
    files = _decode(path, Index).weight_map
    for file in set(files.values()):
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise BadInput(f'{path} names "{file}", which is outside its folder. Correct it.')
    return files


def _decode(path: Path, kind: type[_Document]) -> _Document:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} cannot be read: {error}. Copy it again.") from None
