"""Reads runs of neighbouring tensors in parallel, a bounded distance ahead of their consumer."""

import functools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import torch

from seatrial import directio
from seatrial.weights.cache import Cache, Fetch
from seatrial.weights.manifest import BLOCK
from seatrial.weights.parts import Part, bits
from seatrial.weights.shards import THREADS

WINDOW = 1 << 30
PIECE = 2 * BLOCK  # One huge page, so no two threads fault in the same one.
_SPAN = 256 << 20
_OPEN_SPANS = 64  # Each holds up to three files open.


def read(
    parts: Iterable[Part], cache: Cache | None = None, *, window: int = WINDOW, direct: bool = True
) -> Generator[torch.Tensor, None, None]:
    """A tensor for each part, in order. It is fastest with the parts in file order."""
    ahead: deque[_Span] = deque()
    pool = ThreadPoolExecutor(THREADS, "seatrial-load")
    try:
        for run in _runs(parts, min(_SPAN, window // 4)):
            span = _Span(run, cache)
            # The next is always under way, however large, so that reading never stops for a copy.
            while len(ahead) > 1 and (
                len(ahead) >= _OPEN_SPANS or sum(it.size for it in ahead) + span.size > window
            ):
                yield from ahead[0].tensors()
                ahead.popleft()
            ahead.append(span)
            span.begin(pool, direct)
        while ahead:
            yield from ahead[0].tensors()
            ahead.popleft()
    finally:
        pool.shutdown(cancel_futures=True)
        for span in ahead:
            span.files.close()


def _runs(parts: Iterable[Part], limit: int) -> Iterator[list[Part]]:
    run: list[Part] = []
    for part in parts:
        if run and not (
            part.shard is run[0].shard
            and run[0].start <= part.start <= part.end <= run[0].start + limit
        ):
            yield run
            run = []
        run.append(part)
    if run:
        yield run


class _Span:
    """A stretch of one file, laid out in memory as it is on disk, so its tensors need no copy."""

    def __init__(self, parts: list[Part], cache: Cache | None) -> None:
        self._parts, self._cache, self._shard = parts, cache, parts[0].shard
        self._grain = BLOCK if cache or self._shard.record else directio.ALIGNMENT
        self._start, end = self._widen(parts[0].start, max(part.end for part in parts))
        self.size = end - self._start
        self.files = ExitStack()
        self._reads: list[Future[None]] = []

    def begin(self, pool: ThreadPoolExecutor, direct: bool) -> None:
        self._buffer = directio.allocate(self.size)
        self._file = self.files.enter_context(directio.DirectFile(self._shard.path, direct=direct))
        fetch: Fetch = functools.partial(self._shard.fetch, self._file)
        if self._cache:
            fetch = self.files.enter_context(self._cache.through(self._shard, fetch, direct))
        for start, end in self._needed():
            for at in range(start, end, PIECE):
                piece = self._buffer[at - self._start : min(at + PIECE, end) - self._start]
                self._reads.append(pool.submit(fetch, piece, at))

    def tensors(self) -> Iterator[torch.Tensor]:
        for pending in self._reads:
            pending.result()
        self._shard.require_unchanged(self._file)
        self.files.close()
        # A view keeps the whole buffer alive, which is a waste if little of it was wanted.
        sparse = sum(part.size for part in self._parts) < 0.75 * self.size
        for part in self._parts:
            tensor = part.tensor(self._buffer, self._start)
            yield bits(tensor).clone().view(tensor.dtype) if sparse and not part.steps else tensor

    def _needed(self) -> list[tuple[int, int]]:
        merged: list[tuple[int, int]] = []
        for start, end in sorted(it for part in self._parts for it in part.ranges()):
            if merged and start < merged[-1][1] + self._grain:
                if end > merged[-1][1]:
                    merged[-1] = self._widen(merged[-1][0], end)
            else:
                merged.append(self._widen(start, end))
        return merged

    def _widen(self, start: int, end: int) -> tuple[int, int]:
        last = directio.aligned(self._shard.stat.st_size)
        return start - start % self._grain, min(end + -end % self._grain, last)
