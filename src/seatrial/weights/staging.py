"""The one memory copy that a save costs the trainer: tensors into images of their files."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import torch

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.weights import header
from seatrial.weights.parts import bits

SMALLEST_SHARD = 32 << 20
_USUAL_SHARDS = 256

_spare: list[memoryview] = []


class Image(NamedTuple):
    file: str
    names: list[str]
    header: bytes
    size: int
    buffer: memoryview
    """The file's bytes, then padding to an aligned length."""


class Snapshot(NamedTuple):
    images: list[Image]
    memory: memoryview

    def release(self) -> None:
        """Keeps the memory for the next save, since fresh pages cost as much as the copy."""
        _spare[:] = [self.memory]


def stage(tensors: Mapping[str, torch.Tensor], stem: str) -> Snapshot:
    for name, tensor in tensors.items():
        if fault := _fault(name, tensor):
            raise BadInput(f"{name!r} cannot be saved: {fault}.")
    groups = _layout(tensors)
    headers = [header.build(group) for group in groups]
    sizes = [
        len(head) + sum(tensor.nbytes for tensor in group.values())
        for head, group in zip(headers, groups, strict=True)
    ]
    memory = _memory(sum(map(directio.aligned, sizes)))
    images, rest = [], memory
    for n, (group, head, size) in enumerate(zip(groups, headers, sizes, strict=True), start=1):
        buffer, rest = rest[: directio.aligned(size)], rest[directio.aligned(size) :]
        buffer[: len(head)] = head
        at = len(head)
        for tensor in group.values():
            _copy(tensor, buffer[at : at + tensor.nbytes])
            at += tensor.nbytes
        file = f"{stem}-{n:05}-of-{len(groups):05}.safetensors"
        images.append(Image(file, list(group), head, size, buffer))
    return Snapshot(images, memory)


def _fault(name: object, tensor: object) -> str | None:
    if not isinstance(name, str) or name == header.METADATA:
        return "safetensors does not allow that name. Rename it"
    if not isinstance(tensor, torch.Tensor):
        return "it is not a tensor. Save nested state through seatrial.weights.dcp"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"it is a {type(tensor).__name__}. Save sharded state through seatrial.weights.dcp"
    if tensor.is_meta or tensor.is_nested or tensor.layout != torch.strided:
        return "it has no dense data. Make it an ordinary tensor"
    if tensor.dtype not in header.CODES:
        return f"safetensors has no {tensor.dtype}. Convert it"
    if header.CODES[tensor.dtype] == "F4" and not tensor.dim():
        return "a pair of 4-bit values needs a dimension. Give it one"
    return None


def _layout(tensors: Mapping[str, torch.Tensor]) -> list[dict[str, torch.Tensor]]:
    """Keeps apart what is likely to change apart, since one changed byte costs a whole shard.

    Adapters lie between frozen weights in a state dict, and are told from them by their size.
    One width to a shard also leaves every tensor aligned.
    """
    total = sum(tensor.nbytes for tensor in tensors.values())
    # A power of two, so that shards keep their bounds when the state grows a little.
    limit = max(SMALLEST_SHARD, 1 << (total // _USUAL_SHARDS).bit_length())
    groups: list[dict[str, torch.Tensor]] = []
    filling: dict[object, tuple[dict[str, torch.Tensor], int]] = {}
    for name, tensor in tensors.items():
        kind = tensor.requires_grad, tensor.itemsize, (tensor.nbytes >> 16).bit_length()
        group, size = filling.get(kind, ({}, 0))
        if not group or size + tensor.nbytes > limit:
            group, size = {}, 0
            groups.append(group)
        group[name] = tensor
        filling[kind] = group, size + tensor.nbytes
    return groups


def _memory(size: int) -> memoryview:
    with suppress(IndexError):
        if len(memory := _spare.pop()) >= size:
            return memory
    return directio.allocate(size)


def _copy(tensor: torch.Tensor, buffer: memoryview) -> None:
    """Blocking and on the caller's thread, so it follows the work queued on the current stream."""
    if buffer:
        source = bits(tensor.detach().resolve_conj().resolve_neg())
        torch.frombuffer(buffer, dtype=source.dtype).view(source.shape).copy_(source)
