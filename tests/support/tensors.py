"""Tensors of random bits, and what it takes to damage and compare them."""

import hashlib
import math
import os

import psutil
import torch

from seatrial.measure import cold

MIB = 1 << 20


def noise(*shape, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    size, top = math.prod(shape) * dtype.itemsize, 2 if dtype == torch.bool else 256
    raw = torch.randint(top, (size,), dtype=torch.uint8, generator=generator)
    return raw.view(dtype).view(shape) if size else torch.empty(shape, dtype=dtype)


def layers(count, size=MIB, seed=0):
    return {f"layer.{n}": noise(size // 2048, 1024, seed=seed * 1000 + n) for n in range(count)}


def exact(tensors):
    """Comparable with ==, NaNs included."""
    return {name: (it.dtype, tuple(it.shape), _bytes(it)) for name, it in tensors.items()}


def _bytes(tensor):
    if not tensor.numel():
        return b""
    packed = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return hashlib.sha1(packed.flatten().view(torch.uint8).numpy()).digest()


def flip(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def read_from_disk(folder, action):
    """What the action gave, and how many bytes this process physically read for it."""
    cold.evict(folder)
    before = psutil.Process().io_counters().read_bytes
    return action(), psutil.Process().io_counters().read_bytes - before
