"""Aligned buffers and I/O that goes around the page cache."""

from seatrial.directio.buffers import ALIGNMENT, aligned, allocate, blocks, is_aligned
from seatrial.directio.files import DirectFile
from seatrial.directio.noise import Noise

__all__ = ["ALIGNMENT", "DirectFile", "Noise", "aligned", "allocate", "blocks", "is_aligned"]
