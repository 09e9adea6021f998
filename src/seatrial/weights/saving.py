"""Saves a checkpoint in the background."""

import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import torch

from seatrial.errors import BadInput
from seatrial.weights import manifest, staging, writing
from seatrial.weights.draft import Draft
from seatrial.weights.manifest import Record
from seatrial.weights.shards import Location

_log = logging.getLogger(__name__)


class Saved(NamedTuple):
    path: Path
    written: int
    """Bytes of shards that were written."""
    linked: int
    """Bytes of shards that were linked to the base."""


class Saving(Future[Saved]):
    """Remembers whether anyone was told how it ended."""

    told = False

    def result(self, timeout: float | None = None) -> Saved:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self.told = True
        return error


_turn = threading.Lock()
_latest: list[Saving] = []


def save(
    tensors: Mapping[str, torch.Tensor],
    path: Location,
    *,
    base: Location | None = None,
    keep: int | None = None,
    files: Mapping[str, str | bytes] | None = None,
) -> Future[Saved]:
    """Returns once the tensors are copied. The future is done when the checkpoint is durable.

    Shards that `base` already has are linked. `keep` then removes all but so many checkpoints
    whose names differ only in their number. `files`, such as config.json, appear with the rest.
    A save waits for the one before it, and raises that one's error if nobody has asked for it.
    """
    files = dict(files or {})
    if not tensors:
        raise BadInput(f"There are no tensors to save in {path}.")
    for name in files:
        if Path(name).name != name or name == manifest.NAME or ".safetensors" in name:
            raise BadInput(f'"{name}" cannot be a file of a checkpoint. Use another plain name.')
    with _turn:
        if _latest:
            wait(_latest)
            if not (previous := _latest.pop()).told:
                previous.result()
        draft = Draft(path, keep)
        try:
            snapshot = staging.stage(tensors, "model")
        except BaseException:
            draft.discard()
            raise
        _latest.append(saving := _start(snapshot, draft, base, files))
    return saving


def _start(
    snapshot: staging.Snapshot, draft: Draft, base: Location | None, files: dict[str, str | bytes]
) -> Saving:
    saving, queued = Saving(), threading.Event()
    saving.set_running_or_notify_cancel()

    def prepare() -> writing.Twins:
        queued.wait()  # Work that began sooner would take the processor from the trainer's stall.
        draft.sweep()
        return writing.twins(base)

    def put(image: staging.Image) -> Record:
        return writing.put(image, draft.folder, earlier.result())

    def finish() -> None:
        wait(writes.values())
        snapshot.release()
        try:
            records = {file: write.result() for file, write in writes.items()}
            homes = {name: image.file for image in snapshot.images for name in image.names}
            size = sum(image.size - len(image.header) for image in snapshot.images)
            reused = {id(record) for _, record in earlier.result().values()}
            linked = sum(it.size for it in records.values() if id(it) in reused)
            draft.publish(records, homes, size, files)
        except BaseException as error:
            _log.error("The checkpoint %s was not saved: %s", draft.path, error)
            draft.discard()
            saving.set_exception(error)
        else:
            total = sum(it.size for it in records.values())
            saving.set_result(Saved(draft.path, total - linked, linked))

    # All is queued now: an interpreter that is exiting finishes a pool's work, but takes no more.
    pool = ThreadPoolExecutor(writing.THREADS, "seatrial-save")
    try:
        earlier = pool.submit(prepare)
        writes = {image.file: pool.submit(put, image) for image in snapshot.images}
        pool.submit(finish)
    finally:
        queued.set()
        pool.shutdown(wait=False)
    return saving
