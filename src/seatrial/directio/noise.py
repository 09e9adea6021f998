"""Test data that storage can neither compress nor deduplicate, made at memory speed."""

import numpy as np


class Noise:
    """Each block is one random pattern with the block's own 64-bit tag added to every word."""

    def __init__(self, size: int, seed: int | None = None) -> None:
        self._pattern = np.random.PCG64(seed).random_raw(size // 8)
        self._pattern_sum = int(self._pattern.sum())

    def fill(self, buffer: memoryview, tag: int) -> None:
        np.add(self._pattern, np.uint64(tag), out=np.frombuffer(buffer, np.uint64))

    def expected_sum(self, tag: int) -> int:
        """What `sum` gives for a block with this tag, without making the block."""
        return (self._pattern_sum + tag * len(self._pattern)) % 2**64

    @staticmethod
    def sum(buffer: memoryview) -> int:
        return int(np.frombuffer(buffer, np.uint64).sum())
