"""What a rank does in the weights and checkpoint probes, with either library."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import xxhash
from safetensors import safe_open
from safetensors.torch import save_file

from seatrial import weights
from seatrial.plan.probes.weights import Library

_ROW = 8192
_TENSOR = 32 << 20
_FILE = 512 << 20

_state: dict[str, torch.Tensor] = {}
_restored: dict[str, torch.Tensor] = {}


def write_synthetic(rank: int, count: int, folder: Path, size: int) -> None:
    for start in range(rank * _FILE, size, count * _FILE):
        tensors = _synthetic(min(_FILE, size - start), f"{start}")
        save_file(tensors, folder / f"part{start // _FILE}.safetensors")


def load(rank: int, count: int, files: list[Path], library: Library) -> int:
    """Its rows of every tensor, into memory of its own. Each is dropped, as if sent to a card."""
    return sum(tensor.nbytes for _, tensor in _share(rank, count, files, library))


def hold(rank: int, count: int, files: list[Path], size: int) -> int:
    """Makes the state to save: its share of a real model's files, or of a synthetic size."""
    share = _share(rank, count, files, "seatrial") if files else _synthetic(size // count, "")
    _state.update(share)
    return sum(tensor.nbytes for tensor in _state.values())


def save(rank: int, count: int, folder: Path, library: Library) -> float:
    """Returns the stall."""
    began, path = time.monotonic(), folder / f"rank{rank}"
    if library == "seatrial":
        saving = weights.save(_state, path)
        stall = time.monotonic() - began
        saving.result()
        return stall
    save_file(_state, path)
    stall = time.monotonic() - began  # The flush could run behind the trainer's back.
    for written in (path, folder):
        fd = os.open(written, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)
    return stall


def restore(rank: int, count: int, folder: Path, library: Library) -> None:
    path = folder / f"rank{rank}"
    _restored.update(
        weights.stream(path) if library == "seatrial" else _share(0, 1, [path], library)
    )


def restored_right(rank: int, count: int) -> bool:
    return _digests(_restored) == _digests(_state)


def _share(
    rank: int, count: int, files: list[Path], library: Library
) -> Iterator[tuple[str, torch.Tensor]]:
    def rows(_: str, shape: tuple[int, ...]) -> slice | bool:
        if count == 1 or not shape or shape[0] < count:
            return rank == 0
        return slice(shape[0] * rank // count, shape[0] * (rank + 1) // count)

    if library == "seatrial":
        yield from weights.stream(files, select=rows)
        return
    for path in files:
        with safe_open(path, "pt") as file:
            for name in file.offset_keys():
                stored = file.get_slice(name)
                if chosen := rows(name, tuple(stored.get_shape())):
                    # What it gives is a map of the file, with nothing read until it is copied.
                    yield (
                        name,
                        (file.get_tensor(name) if chosen is True else stored[chosen]).clone(),
                    )


def _synthetic(size: int, prefix: str) -> dict[str, torch.Tensor]:
    """Random bits, which storage can neither compress nor deduplicate."""
    tensors = {}
    for start in range(0, size, _TENSOR):
        rows = -(-min(_TENSOR, size - start) // _ROW)
        words = np.random.PCG64().random_raw((rows, _ROW // 8))
        tensors[f"{prefix}.{start}"] = torch.from_numpy(words.view(np.int16)).view(torch.bfloat16)
    return tensors


def _digests(tensors: dict[str, torch.Tensor]) -> dict[str, int]:
    return {
        name: xxhash.xxh3_64_intdigest(tensor.flatten().view(torch.uint8).numpy().data)
        for name, tensor in tensors.items()
    }
