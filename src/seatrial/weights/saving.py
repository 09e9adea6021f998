"""Saves a checkpoint in the background."""

import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from seatrial.errors import BadInput
from seatrial.weights import manifest, staging, writing
from seatrial.weights.draft import Draft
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

    def cancel(self) -> bool:
        return False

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
    for name, content in files.items():
        if Path(name).name != name or name in ("", "..", manifest.NAME) or ".safetensors" in name:
            raise BadInput(f'"{name}" cannot be a file of a checkpoint. Use another plain name.')
        if not isinstance(content, str | bytes):
            raise BadInput(f'"{name}" is a {type(content).__name__}. Give it as text or bytes.')
    with _turn:
        if _latest:
            wait(_latest)
            if not (previous := _latest.pop()).told:
                previous.result()
        draft, saving = Draft(path, keep), Saving()
        try:
            with _held_pool() as pool:
                snapshot = staging.stage(tensors, "model")
                # All is queued now, since an interpreter that is exiting accepts no more work.
                earlier = pool.submit(_prepare, draft, base)
                writes = [pool.submit(_put, image, draft, earlier) for image in snapshot.images]
                pool.submit(_finish, saving, snapshot, writes, draft, files)
        except BaseException:
            draft.discard()
            raise
        _latest.append(saving)
    return saving


@contextmanager
def _held_pool() -> Iterator[ThreadPoolExecutor]:
    """Its threads start before the copy and work after it, so that neither lengthens the stall."""
    pool, go = ThreadPoolExecutor(writing.THREADS, "seatrial-save"), threading.Event()
    try:
        for _ in range(writing.THREADS):
            pool.submit(go.wait)
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False)
        go.set()


def _prepare(draft: Draft, base: Location | None) -> writing.Twins:
    draft.sweep()
    return writing.twins(base)


def _put(image: staging.Image, draft: Draft, earlier: Future[writing.Twins]) -> writing.Stored:
    return writing.put(image, draft.folder, earlier.result())


def _finish(
    saving: Saving,
    snapshot: staging.Snapshot,
    writes: list[Future[writing.Stored]],
    draft: Draft,
    files: dict[str, str | bytes],
) -> None:
    try:
        wait(writes)
        snapshot.release()
        stored = [write.result() for write in writes]
        homes = {name: image.file for image in snapshot.images for name in image.names}
        size = sum(image.size - len(image.header) for image in snapshot.images)
        draft.publish({it.file: it.record for it in stored}, homes, size, files)
    except BaseException as error:
        _log.error("The checkpoint %s was not saved: %s", draft.path, error)
        draft.discard()
        saving.set_exception(error)
    else:
        linked = sum(it.record.size for it in stored if it.linked)
        written = sum(it.record.size for it in stored) - linked
        saving.set_result(Saved(draft.path, written, linked))
