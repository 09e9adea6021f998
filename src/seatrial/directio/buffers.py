"""Memory that direct I/O accepts."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

ALIGNMENT = 4096
_HUGE_PAGE = 2 << 20
_MAP_NORESERVE = 0x4000  # The mmap module has it from Python 3.13.


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def is_aligned(buffer: memoryview) -> bool:
    return not np.frombuffer(buffer, np.uint8).ctypes.data % ALIGNMENT


def allocate(size: int) -> memoryview:
    """Zeroed memory, committed as it is touched and freed with its last view.

    Huge pages matter: the kernel pins a direct read's pages one by one, and hands a device
    few large segments in place of hundreds of small ones.
    """
    flags = mmap.MAP_PRIVATE | _MAP_NORESERVE
    if size < _HUGE_PAGE:
        return memoryview(mmap.mmap(-1, max(size, 1), flags))[:size]
    region = mmap.mmap(-1, size + _HUGE_PAGE, flags)
    with suppress(OSError):  # A kernel built without them refuses the advice.
        region.madvise(mmap.MADV_HUGEPAGE)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(region)) % _HUGE_PAGE
    return memoryview(region)[start : start + size]


def blocks(count: int, size: int) -> list[memoryview]:
    """Buffers of one size in one allocation, each starting on an aligned address."""
    stride = aligned(size)
    region = allocate(count * stride)
    return [region[start : start + size] for start in range(0, count * stride, stride)]
