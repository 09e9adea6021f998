"""Tells one set of weights from another, without reading them all."""

import logging
import os
import re
import secrets
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from xxhash import xxh3_128

from seatrial.kv.keys import scope_key

_SAMPLES, _SAMPLE_BYTES = 16, 4096
_FILE_LOADERS = {"auto", "hf", "pt", "safetensors", "npcache", "mistral", "gguf", "bitsandbytes"}
_FILE_LOADERS |= {"fastsafetensors", "instanttensor", "runai_streamer", "layered"}
_FILE_LOADERS |= {"sharded_state", "runai_streamer_sharded"}
_log = logging.getLogger(__name__)


def fingerprint(source: str, revision: str | None = None, marker: str = "config.json") -> str:
    """Of a folder, a file or a hub id, whose snapshot is found by its file `marker`.

    Where the files cannot vouch for what this process loaded, no other process gets the same.
    """
    try:
        path = Path(source).expanduser()
        if not path.exists():
            found = try_to_load_from_cache(source, marker, revision=revision)
            if not isinstance(found, str):
                return unshared(source, "is neither on disk nor in the hub's cache")
            path = Path(found).parent
        files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        place, links = str(path.resolve()), [path]
        if re.search(r"/snapshots/[0-9a-f]{40}$", place):  # A commit, and blobs named by hash.
            files = [file for file in files if file.resolve().parent.name != "blobs"]
            place, links = Path(place).name, []
        files = [file for file in files if file.is_file()]
        stats = [file.stat() for file in files]
        marks = [
            _mark(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for file, stat in zip(files, stats, strict=True)
        ]
        stats += [link.lstat() for link in links + files]
    except (OSError, ValueError):  # The second is the hub's word for a URL.
        return unshared(source, "cannot be read as files")
    mark = scope_key(place, *marks).hex()
    if any(stat.st_ctime > _process_start() for stat in stats):
        return mark + unshared(source, "changed after this process started")
    return mark


def loader(source: str, load_format: str) -> str | None:
    """Loaders such as "dummy" and "tensorizer" give weights other than the model's files."""
    if load_format in _FILE_LOADERS:
        return None
    return unshared(source, f'is loaded by "{load_format}", perhaps not from its own files')


@cache
def unshared(source: str, cause: str) -> str:
    _log.warning("%s %s, so its KV will not be reused after a restart.", source, cause)
    return secrets.token_hex(16)


@lru_cache(4096)
def _mark(file: Path, size: int, modified: int, _changed: int) -> str:
    """Samples too, since container images and some copies give every file the same time."""
    digest = xxh3_128()
    with suppress(PermissionError), file.open("rb", buffering=0) as stream:
        for n in range(_SAMPLES + 1):
            offset = max(0, size - _SAMPLE_BYTES) * n // _SAMPLES
            digest.update(os.pread(stream.fileno(), _SAMPLE_BYTES, offset))
    return f"{file.name} {size} {modified} {digest.hexdigest()}"


def _process_start() -> float:
    """psutil's is up to a second early. This is a tick late, when nothing is loaded yet."""
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) + 1
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
