"""Finds a model's files, and reads from them only what passes their checks."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from seatrial import directio, hub
from seatrial.errors import BadInput
from seatrial.weights import header, manifest
from seatrial.weights.header import Entry
from seatrial.weights.manifest import BLOCK, DIGEST, Record

Location = str | os.PathLike[str]
THREADS = 16
_FIRST_READ = 64 << 10


@dataclass(eq=False)
class Shard:
    path: Path
    stat: os.stat_result
    entries: list[Entry]
    record: Record | None

    def fetch(self, file: directio.DirectFile, buffer: memoryview, offset: int) -> None:
        """Where there is a record, the buffer must cover whole blocks."""
        size = min(len(buffer), self.stat.st_size - offset)
        if file.read_span(buffer, offset) < size:
            raise self._changed()
        if self.record:
            found, first = manifest.digests(buffer[:size]), offset // BLOCK * DIGEST
            if found != self.record.blocks[first : first + len(found)]:
                raise _damaged(self.path, f"bytes {offset:,} to {offset + size:,} fail a checksum")

    def require_unchanged(self, file: directio.DirectFile) -> None:
        now = file.stat()
        if (now.st_size, now.st_mtime_ns) != (self.stat.st_size, self.stat.st_mtime_ns):
            raise self._changed()

    def _changed(self) -> BadInput:
        return BadInput(f"{self.path} changed while it was being read. Load it again.")


def find(source: Location | Sequence[Location]) -> list[Shard]:
    """A file, several files, an index, a folder or a hub id. No tensor appears twice."""
    if not isinstance(source, str | os.PathLike):
        if not (files := [Path(file).expanduser() for file in source]):
            raise BadInput("The list of files to load is empty. Check the pattern that made it.")
        return _distinct(inspect(files))
    path = Path(source).expanduser()
    # A mistyped path must not be sent to the hub as the name of a model.
    is_id = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    if is_id and not path.parent.exists() and path.suffix != ".safetensors":
        path = hub.folder(str(source))
    if not path.is_dir():
        return _indexed(path) if path.suffix == ".json" else inspect([path])
    if (path / manifest.INDEX).exists() or (path / manifest.NAME).exists():
        return _indexed(path / manifest.INDEX)
    if len(indexes := sorted(path.glob("*.safetensors.index.json"))) > 1:
        raise BadInput(f"{path} has several indexes. Name one, such as {indexes[0]}.")
    if indexes:
        return _indexed(indexes[0])
    if not (files := sorted(path.glob("[!.]*.safetensors"))):
        raise BadInput(f"{path} has no .safetensors file. Name the folder that holds the weights.")
    _require_whole_sets(files)
    return _distinct(inspect(files))


def inspect(files: Sequence[Path]) -> list[Shard]:
    """Reads every header first, so that a bad file is refused before the long work."""
    manifests = {folder: manifest.read(folder) for folder in {file.parent for file in files}}
    saved = {folder: it.shards if it else {} for folder, it in manifests.items()}
    records = [saved[file.parent].get(file.name) for file in files]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(_inspect, files, records))


def _inspect(path: Path, record: Record | None) -> Shard:
    if not path.is_file():
        raise _missing(path)
    with directio.DirectFile(path) as file:
        stat = file.stat()
        try:
            head = _head(file, _FIRST_READ)
            length = header.length(head, stat.st_size)
            head = head[:length] if length <= len(head) else _head(file, length)
            entries = header.parse(head, stat.st_size)
        except BadInput as error:
            raise _damaged(path, str(error)) from None
    if record and (record.size, record.header) != (stat.st_size, manifest.digest(head)):
        raise _damaged(path, f"its header is not the one in {manifest.NAME}")
    return Shard(path, stat, entries, record)


def _head(file: directio.DirectFile, size: int) -> bytes:
    buffer = directio.allocate(directio.aligned(size))
    return bytes(buffer[: min(size, file.read_span(buffer, 0))])


def _indexed(index: Path) -> list[Shard]:
    if not index.is_file():
        raise _missing(index)
    homes = manifest.read_index(index)
    names = sorted(set(homes.values()))
    saved = manifest.read(index.parent) if index.name == manifest.INDEX else None
    if not names or (saved and saved.shards.keys() != set(names)):
        raise _damaged(index, "it does not list the shards that were saved")
    shards = inspect([index.parent / name for name in names])
    for name, shard in zip(names, shards, strict=True):
        shard.entries = [it for it in shard.entries if homes.get(it.name, name) == name]
    held = {entry.name for shard in shards for entry in shard.entries}
    if lost := next((name for name in homes if name not in held), None):
        raise _damaged(index.parent / homes[lost], f'it lacks "{lost}", which {index.name} lists')
    return _distinct(shards)


def _require_whole_sets(files: Sequence[Path]) -> None:
    """With no index, only names such as model-00001-of-00004 can show that a shard is lost."""
    present = set(files)
    for file in files:
        if match := re.fullmatch(r"(.*-)(\d+)(-of-(\d+)\.safetensors)", file.name):
            stem, number, ending, count = match.groups()
            last = int(count) - (file.with_name(stem + "0" * len(number) + ending) in present)
            for near in (int(number) - 1, int(number) + 1):
                path = file.with_name(f"{stem}{near:0{len(number)}}{ending}")
                if 1 <= near <= last and path not in present:
                    raise _missing(path)


def _distinct(shards: list[Shard]) -> list[Shard]:
    homes: dict[str, Shard] = {}
    for shard in shards:
        for entry in shard.entries:
            if (other := homes.setdefault(entry.name, shard)) is not shard:
                raise BadInput(
                    f'{other.path} and {shard.path} both hold "{entry.name}". '
                    "Name the files to load."
                )
    return shards


def _missing(path: Path) -> BadInput:
    return BadInput(f"{path} is missing. Check the path, or copy the model again.")


def _damaged(path: Path, cause: str) -> BadInput:
    return BadInput(f"{path} cannot be loaded: {cause}. Copy it again, or use another checkpoint.")
