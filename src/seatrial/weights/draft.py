"""A checkpoint is built in a hidden folder, and appears by one rename. It leaves the same way."""

import fcntl
import logging
import os
import re
import secrets
import shutil
import socket
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from seatrial import durable
from seatrial.errors import BadInput
from seatrial.weights import manifest, writing
from seatrial.weights.manifest import Manifest, Record
from seatrial.weights.shards import Location

_DRAFT, _TRASH = ".seatrial-draft-", ".seatrial-trash-"
_ABANDONED_SECONDS = 86400
_log = logging.getLogger(__name__)


class Draft:
    def __init__(self, path: Location, keep: int | None) -> None:
        self.path, self._keep = Path(path).expanduser().absolute(), keep
        parent = self.path.parent
        if keep is not None and (keep < 1 or len(re.findall(r"\d+", self.path.name)) != 1):
            raise BadInput(
                f"{self.path}: keep= must be 1 or more, and needs a name with exactly one number, "
                "such as step-200, to tell which checkpoints are this run's."
            )
        if os.path.lexists(self.path) and not _is_empty_folder(self.path):
            raise BadInput(f"{self.path} exists, and is never overwritten. Use a new name.")
        if not parent.parent.is_dir():
            raise BadInput(f"{parent.parent} is not a folder. Create or mount it.")
        if not parent.is_dir():
            parent.mkdir(exist_ok=True)
            durable.sync(parent.parent)
        self.folder = parent / f"{_DRAFT}{_host()}-{secrets.token_hex(8)}"
        self.folder.mkdir()
        claim = os.open(self.folder, os.O_RDONLY)
        self._unclaim = weakref.finalize(self, os.close, claim)
        with suppress(OSError):  # Where there are no locks, `sweep` cannot take one either.
            fcntl.flock(claim, fcntl.LOCK_EX)

    def sweep(self) -> None:
        """Removes what killed saves left beside this one."""
        for folder in self.path.parent.glob(f"{_TRASH}*"):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in self.path.parent.glob(f"{_DRAFT}*"):
            with suppress(OSError):
                if folder != self.folder and _is_abandoned(folder):
                    _remove(folder)

    def publish(
        self,
        records: dict[str, Record],
        homes: dict[str, str],
        size: int,
        files: Mapping[str, str | bytes],
    ) -> None:
        """Every shard must already be durable. `size` is the bytes of all tensors."""
        documents = {
            manifest.INDEX: {"metadata": {"total_size": size}, "weight_map": homes},
            manifest.NAME: Manifest(manifest.FORMAT, time.time_ns(), records),
        }
        encoded = {name: msgspec.json.encode(it) for name, it in documents.items()}
        for name, content in {**files, **encoded}.items():
            writing.put_text(self.folder / name, content)
        durable.sync(self.folder)
        self.folder.rename(self.path)
        durable.sync(self.path.parent)
        self._unclaim()
        if self._keep:
            try:
                _prune(self.path, self._keep)
            except OSError as error:
                _log.warning("%s is saved, but an older one was not removed: %s", self.path, error)

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._unclaim()


def _is_abandoned(folder: Path) -> bool:
    """A lock on a folder is seen on its own host only, and is taken before any file is made."""
    ours = folder.name.startswith(f"{_DRAFT}{_host()}-") and not _is_empty_folder(folder)
    if not ours and time.time() - folder.stat().st_mtime < _ABANDONED_SECONDS:
        return False
    claim = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(claim)
    return True


def _prune(newest: Path, keep: int) -> None:
    """Leaves `keep` whole checkpoints of this series, the newest among them whatever clocks say."""
    series = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", newest.name))))
    older = []
    for folder in newest.parent.iterdir():
        if folder != newest and series.fullmatch(folder.name) and not folder.is_symlink():
            with suppress(BadInput):  # What cannot be read is not known to be ours.
                if saved := manifest.read(folder):
                    older.append((saved.saved_ns, folder, saved.shards))
    kept = 1
    for _, folder, records in sorted(older, reverse=True):
        if kept >= keep:
            _remove(folder)
        elif (folder / manifest.INDEX).exists():
            kept += all(writing.untouched(folder / name, it) for name, it in records.items())


def _remove(folder: Path) -> None:
    trash = folder.rename(folder.with_name(f"{_TRASH}{secrets.token_hex(8)}"))
    durable.sync(trash.parent)
    shutil.rmtree(trash, ignore_errors=True)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and not any(path.iterdir())


def _host() -> str:
    return manifest.digest(socket.gethostname().encode()).hex()
