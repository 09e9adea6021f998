"""A tensor or a slice of one: which bytes it needs, and how to make it from them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from seatrial.errors import BadInput
from seatrial.weights.header import Entry
from seatrial.weights.shards import Shard

_WORTH_SKIPPING = 256 << 10  # A smaller gap is read through faster than another read is made.
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Part(NamedTuple):
    shard: Shard
    entry: Entry
    shape: tuple[int, ...]
    start: int
    end: int
    steps: tuple[int, ...] | None
    """The bytes between neighbours along each dimension. None where there are no gaps."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.entry.dtype.itemsize

    def ranges(self) -> Iterator[tuple[int, int]]:
        return _ranges(self.start, self.end - self.start, self.shape, self.steps or ())

    def tensor(self, buffer: memoryview, offset: int) -> torch.Tensor:
        """A view where it can be. The buffer holds the file from `offset`."""
        dtype, data = self.entry.dtype, buffer[self.start - offset : self.end - offset]
        if self.start == self.end:
            return torch.empty(self.shape, dtype=dtype, device="cpu")
        if self.start % dtype.itemsize:  # The format allows it, and vector instructions do not.
            data = memoryview(bytearray(data))
        flat = torch.frombuffer(data, dtype=dtype)
        if self.steps is None:
            return flat.view(self.shape)
        strides = [step // dtype.itemsize for step in self.steps]
        return bits(flat).as_strided(self.shape, strides).contiguous().view(dtype)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, since torch cannot copy every dtype in every layout."""
    return tensor.view(_INTEGERS[tensor.itemsize])


def part(shard: Shard, entry: Entry, slices: Sequence[slice] = ()) -> Part:
    if not slices:
        return Part(shard, entry, entry.shape, entry.start, entry.end, None)
    if len(slices) > len(entry.shape) or not all(
        isinstance(it, slice) and (it.step is None or it.step > 0) for it in slices
    ):
        raise BadInput(
            f'{slices} is no slice of "{entry.name}", whose shape is {list(entry.shape)}. '
            "Give at most one forward slice for each dimension."
        )
    box = [range(size) for size in entry.shape]
    box[: len(slices)] = [whole[it] for whole, it in zip(box, slices, strict=False)]
    shape, width = tuple(map(len, box)), entry.dtype.itemsize
    if 0 in shape:
        return Part(shard, entry, shape, entry.start, entry.start, None)
    strides = [math.prod(entry.shape[n + 1 :]) * width for n in range(len(box))]
    start = entry.start + sum(it[0] * stride for it, stride in zip(box, strides, strict=True))
    last = entry.start + sum(it[-1] * stride for it, stride in zip(box, strides, strict=True))
    steps = tuple(it.step * stride for it, stride in zip(box, strides, strict=True))
    gapless = last + width - start == math.prod(shape) * width
    return Part(shard, entry, shape, start, last + width, None if gapless else steps)


def _ranges(
    start: int, extent: int, shape: Sequence[int], steps: Sequence[int]
) -> Iterator[tuple[int, int]]:
    if steps and steps[0] - (row := extent - (shape[0] - 1) * steps[0]) >= _WORTH_SKIPPING:
        for n in range(shape[0]):
            yield from _ranges(start + n * steps[0], row, shape[1:], steps[1:])
    elif extent:
        yield start, start + extent
