"""Keeps the index of a medium in step with what other processes do to it."""

import errno
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from seatrial.kv import segment as segments
from seatrial.kv.index import Index
from seatrial.kv.segment import Change, File, Medium, Segment, Stock
from seatrial.kv.threads import Pool, Pulse
from seatrial.kv.tier import Counters

_Records = tuple[Segment, int, NDArray[np.void]]


class Catalog:
    def __init__(self, medium: Medium, block_size: int, counters: Counters) -> None:
        self.index, self.pulse = Index(), Pulse()
        self._medium, self._block_size, self._counters = medium, block_size, counters
        self._versions: dict[Segment, object] = {}
        self._in_step = False
        self._touched: dict[Segment, tuple[int, bool]] = {}
        self._refreshing, self._touching = Lock(), Lock()

    def refresh(self) -> None:
        with self._refreshing:
            in_step, self._in_step = self._in_step, False  # What an error loses, a listing finds.
            with self.pulse:
                changes = self._medium.changes()
            if changes is None or not in_step:
                self._relist()
            elif changes:
                self._follow([it for it in changes if it.segment.block_size == self._block_size])
            self._in_step = True

    def stock(self) -> list[Stock]:
        def files() -> Iterator[File]:
            for file in self._medium.files():
                self.pulse.beat()
                yield file

        with self.pulse:
            return segments.take_stock(files())

    def _follow(self, changes: list[Change]) -> None:
        wanted = []
        for segment, group in groupby(sorted(changes), lambda change: change.segment):
            spans = [(change.first, change.first + change.slots) for change in group]
            if any(first == end for first, end in spans):
                self.index.drop(segment)
            else:
                first, end = spans[0][0], max(end for _, end in spans)
                wanted.append(partial(self._records, segment, first, end - first))
        self._learn(wanted)

    def _relist(self) -> None:
        known = set(self.index.segments.copy().values())
        ours = [it for it in self.stock() if it.segment.block_size == self._block_size]
        versions = {it.segment: it.version for it in ours if it.version is not None}
        for segment in known - versions.keys():
            self.index.drop(segment)
        changed = [
            it for it in versions if it not in known or self._versions.get(it) != versions[it]
        ]
        self._learn([partial(self._records, segment, 0, None) for segment in changed])
        self._versions = versions

    def _learn(self, reads: Sequence[Callable[[], _Records | None]]) -> None:
        if len(reads) > 4 and self._medium.pace.remote:
            with closing(Pool("index", self._medium.pace.readers)) as pool:
                found = [future.result() for future in list(map(pool.submit, reads))]
        else:
            found = [read() for read in reads]
        self.index.learn(filter(None, found))

    def _records(self, segment: Segment, first: int, count: int | None) -> _Records | None:
        try:
            with self.pulse:
                return segment, first, segments.parse(self._medium.records(segment, first, count))
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                if self._medium.pace.remote or error.errno in (errno.EMFILE, errno.ENFILE):
                    raise
                self._counters.add("read_errors")  # One bad file must not take down the rest.
        self.index.drop(segment)
        return None

    def segments(self, digests: Sequence[bytes]) -> list[Segment]:
        """Those that hold any of a chain, from its head on."""
        numbers = dict.fromkeys(self.index.numbers(digests).tolist())
        return list(filter(None, map(self.index.segments.get, numbers)))

    def touch(self, chain: Sequence[bytes], hot: int) -> None:
        used = self.segments(chain)
        again = set(used if hot == len(chain) else self.segments(chain[:hot]) if hot else ())
        with self._touching:
            now = time.time_ns()
            for order, segment in enumerate(reversed(used)):
                was_hot = self._touched.pop(segment, (0, False))[1]
                self._touched[segment] = now + order, was_hot or segment in again

    def save_touches(self) -> None:
        with self._touching:
            touched, self._touched = self._touched, {}
        for segment, (when, hot) in touched.items():
            with suppress(OSError), self.pulse:
                self._medium.touch(segment, when, hot)
