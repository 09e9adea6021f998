"""Storage for torch.distributed.checkpoint: each rank's chunks as checked safetensors shards."""

import dataclasses
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import torch
from torch.distributed.checkpoint import metadata as meta
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    SavePlan,
    SavePlanner,
)
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.futures import Future

from seatrial.errors import BadInput
from seatrial.weights import header, manifest, reading, shards, staging, writing
from seatrial.weights.draft import Draft
from seatrial.weights.parts import Part, part
from seatrial.weights.shards import Location

_LAYOUT = "layout"  # No chunk has this name, since theirs all hold an "@".
_Value = TypeVar("_Value")


class _Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    chunks: list[tuple[list[int], list[int]]]
    """The offsets and sizes of each."""


class _Layout(msgspec.Struct):
    items: dict[str, _Tensor | None]
    """None is an object that the planner serialised."""
    paths: dict[str, tuple[str | int, ...]] | None
    """Where each item sits in the nested state."""


class _AtPath:
    path: Path

    def reset(self, checkpoint_id: Location | None = None) -> None:
        if checkpoint_id:
            self.path = Path(checkpoint_id).expanduser()

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return "://" not in str(checkpoint_id)


class Writer(_AtPath, StorageWriter):
    """`base` and `keep` are as for `weights.save`. Every rank must see the same folder."""

    def __init__(
        self, path: Location, *, base: Location | None = None, keep: int | None = None
    ) -> None:
        self.reset(path)
        self._base, self._keep = base, keep

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise BadInput("Ranks must agree that a checkpoint is whole. Leave use_collectives on.")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        if not all(getattr(plan, "usable", True) for plan in plans):
            raise BadInput("A cached plan names an earlier folder. Leave enable_plan_caching off.")
        self._draft = Draft(self.path, self._keep)
        self._draft.sweep()
        return [
            dataclasses.replace(plan, storage_data=(self._draft.folder, f"rank{rank}"))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        tensors = {_name(item.index): _as_tensor(planner.resolve_data(item)) for item in plan.items}
        stored = self._write(tensors, *plan.storage_data)
        names = {item.index: _name(item.index) for item in plan.items}
        return _done([WriteResult(at, tensors[it].nbytes, stored[it]) for at, it in names.items()])

    def finish(self, metadata: meta.Metadata, results: list[list[WriteResult]]) -> None:
        written = [result for rank in results for result in rank]
        stored = {_name(result.index): result.storage_data for result in written}
        try:
            layout = _as_tensor(io.BytesIO(_encode(metadata)))
            stored |= self._write({_LAYOUT: layout}, self._draft.folder, _LAYOUT)
            homes = {name: it.file for name, it in stored.items()}
            size = layout.nbytes + sum(result.size_in_bytes for result in written)
            self._draft.publish({it.file: it.record for it in stored.values()}, homes, size, {})
        except BaseException:
            self._draft.discard()
            raise

    def _write(
        self, tensors: dict[str, torch.Tensor], folder: Path, stem: str
    ) -> dict[str, writing.Stored]:
        earlier, snapshot = writing.twins(self._base), staging.stage(tensors, stem)
        with ThreadPoolExecutor(writing.THREADS, "seatrial-save") as pool:
            stored = list(pool.map(lambda it: writing.put(it, folder, earlier), snapshot.images))
        snapshot.release()
        return {
            name: shard
            for image, shard in zip(snapshot.images, stored, strict=True)
            for name in image.names
        }


class Reader(_AtPath, StorageReader):
    """Any number of ranks can load what any number saved. Each reads only its own slices."""

    def __init__(self, path: Location) -> None:
        self.reset(path)

    def read_metadata(self) -> meta.Metadata:
        if not manifest.read(self.path):
            raise BadInput(f"{self.path} has no {manifest.NAME}. Name a Seatrial checkpoint.")
        self._homes = manifest.read_index(self.path / manifest.INDEX)
        (layout,) = reading.read(self._parts([(_LAYOUT, [])]))
        return _decode(layout.numpy().tobytes())

    def set_up_storage_reader(self, *args: Any, **kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        wanted = []
        for item in plan.items:
            box = zip(item.storage_offsets, item.lengths, strict=True)
            slices = [slice(start, start + length) for start, length in box]
            is_tensor = item.type == LoadItemType.TENSOR
            wanted.append((_name(item.storage_index), slices if is_tensor else []))
        pairs = sorted(
            zip(plan.items, self._parts(wanted), strict=True),
            key=lambda pair: (pair[1].shard.path.name, pair[1].start),
        )
        for (item, _), tensor in zip(pairs, reading.read(it for _, it in pairs), strict=True):
            if item.type == LoadItemType.TENSOR:
                target = planner.resolve_tensor(item).detach()
                planner.commit_tensor(item, target.copy_(tensor))
            else:
                planner.load_bytes(item, io.BytesIO(tensor.numpy().tobytes()))
        return _done(None)

    def _parts(self, wanted: list[tuple[str, list[slice]]]) -> list[Part]:
        files = {self._homes[name] for name, _ in wanted if name in self._homes}
        opened = shards.inspect([self.path / file for file in files])
        held = {it.name: (shard, it) for shard in opened if shard.record for it in shard.entries}
        if lost := next((name for name, _ in wanted if name not in held), None):
            raise BadInput(f'{self.path} lacks "{lost}". Name a checkpoint that Writer saved.')
        return [part(*held[name], slices) for name, slices in wanted]


def _name(index: meta.MetadataIndex) -> str:
    return f"{index.fqn}@{','.join(map(str, index.offset or ()))}"


def _as_tensor(data: torch.Tensor | io.BytesIO) -> torch.Tensor:
    if isinstance(data, torch.Tensor):
        return data
    return torch.from_numpy(np.frombuffer(data.getbuffer(), np.uint8))


def _done(value: _Value) -> Future[_Value]:
    future: Future[_Value] = Future()
    future.set_result(value)
    return future


def _encode(metadata: meta.Metadata) -> bytes:
    """JSON, not torch's pickle, whose classes a later release is free to change."""
    items: dict[str, _Tensor | None] = dict.fromkeys(metadata.state_dict_metadata)
    for name, it in metadata.state_dict_metadata.items():
        if isinstance(it, meta.TensorStorageMetadata):
            chunks = [(list(chunk.offsets), list(chunk.sizes)) for chunk in it.chunks]
            items[name] = _Tensor(header.CODES[it.properties.dtype], list(it.size), chunks)
    try:
        layout = _Layout(items, metadata.planner_data)
        _decode(encoded := msgspec.json.encode(layout))
    except (TypeError, msgspec.DecodeError) as error:
        raise BadInput(f"This planner's data cannot be stored: {error}. Use torch's.") from None
    return encoded


def _decode(encoded: bytes) -> meta.Metadata:
    layout = msgspec.json.decode(encoded, type=_Layout)
    items: dict[str, meta.STORAGE_TYPES] = {
        name: meta.TensorStorageMetadata(
            meta.TensorProperties(header.DTYPES[it.dtype]),
            torch.Size(it.shape),
            [meta.ChunkStorageMetadata(*map(torch.Size, chunk)) for chunk in it.chunks],
        )
        if it
        else meta.BytesStorageMetadata()
        for name, it in layout.items.items()
    }
    return meta.Metadata(items, layout.paths)
