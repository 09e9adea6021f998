"""Looks at, checks and empties stored tiers from outside, while engines may be using them."""

import errno
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from seatrial import directio
from seatrial.errors import BadInput, explain
from seatrial.kv import segment as segments
from seatrial.kv import spec, threads
from seatrial.kv.segment import MARKER, Medium, Stock
from seatrial.kv.tier import RUN_BYTES, checksum

DEADLINE = 30.0
_PROGRESS_SECONDS = 1.5
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Place:
    """A folder or S3 prefix that a store has claimed. Nothing is created in any other."""

    def __init__(self, place: str, progress: Callable[[str], None]) -> None:
        self.name, self._progress, self._said = place, progress, time.monotonic()
        self._medium: Medium = spec.medium(place, DEADLINE)
        self._pulse = threads.Pulse()
        try:
            [marker] = self._each(self._medium.load, [MARKER], "opening")
        except (FileNotFoundError, NotADirectoryError):
            raise BadInput(
                f"{self.name} is not a Seatrial KV store: it has no {MARKER}. "
                "Name the place that the tier names, and check that it is mounted."
            ) from None
        segments.check_marker(self.name, marker)

    def status(self) -> Counter[str]:
        return self._total(self._count)

    def check(self) -> Counter[str]:
        """Reads every block. A bad one is struck out, as it would be by the get that met it."""
        return self._total(self._check)

    def clear(self) -> Counter[str]:
        return self._total(self._delete)

    def _total(self, work: Callable[[Stock], Counter[str]]) -> Counter[str]:
        files = self._beating(self._medium.files())
        [stock] = self._each(segments.take_stock, [files], "listing")
        total = Counter(segments=len(stock), used_bytes=sum(it.size for it in stock))
        for counts in self._each(work, stock, "{} of {} segments done"):
            total.update(counts)
        return total

    def _beating(self, items: Iterable[_Result]) -> Iterable[_Result]:
        for item in items:
            self._pulse.beat()
            yield item

    def _each(
        self, work: Callable[[_Item], _Result], items: list[_Item], doing: str
    ) -> list[_Result]:
        def watched(item: _Item) -> _Result:
            with self._pulse:
                return work(item)

        def say() -> None:
            if time.monotonic() - self._said >= _PROGRESS_SECONDS:
                self._said, done = time.monotonic(), sum(it.done() for it in futures)
                self._progress(f"{self.name}: {doing.format(done, len(items))}")

        with closing(threads.Pool("upkeep", min(8, len(items)))) as pool:
            futures = [pool.submit(partial(watched, item)) for item in items]
            return [threads.result(it, self._pulse, DEADLINE, self.name, say) for it in futures]

    def _records(self, stock: Stock) -> list[tuple[int, bytes, int]]:
        """Each block's slot, digest and checksum."""
        with suppress(FileNotFoundError):
            records = segments.parse(self._medium.records(stock.segment))
            return [
                (slot, (high | low << 64).to_bytes(16, "little"), expected)
                for slot, (high, low, expected) in enumerate(records.tolist())
                if expected
            ]
        return []

    def _count(self, stock: Stock) -> Counter[str]:
        with suppress(FileNotFoundError):
            held = segments.parse(self._medium.records(stock.segment))["checksum"] != 0
            blocks = int(held.sum())
            return Counter(blocks=blocks, held_bytes=blocks * stock.segment.block_size)
        return Counter()

    def _check(self, stock: Stock) -> Counter[str]:
        segment, records, bad = stock.segment, self._records(stock), []
        size, stride = segment.block_size, segment.stride
        scratch = directio.allocate(max(1, RUN_BYTES // stride) * stride)
        first = filled = 0
        for slot, digest, expected in self._beating(records):
            if (slot - first) * stride + size > filled:
                try:
                    first, filled = slot, self._medium.read(segment, slot, scratch)
                except OSError as error:
                    if not self._medium.exists(segment) and not self._records(stock):
                        return Counter()  # Evicted meanwhile.
                    if self._medium.pace.remote or error.errno not in (errno.ENOENT, errno.EIO):
                        raise
                    first, filled = slot, 0
            at = (slot - first) * stride
            if at + size > filled or checksum(digest, scratch[at : at + size]) != expected:
                bad.append(slot)
        try:
            if bad:
                self._medium.strike(segment, bad)
        except OSError as error:  # A read-only store still gets its verdict.
            self._progress(f"{len(bad)} damaged, and not struck out. {explain(error)}")
        return Counter(blocks=len(records), bad_blocks=len(bad))

    def _delete(self, stock: Stock) -> Counter[str]:
        self._medium.delete(stock.segment)
        return Counter()


def places(named: Iterable[str], progress: Callable[[str], None] = threads.log.info) -> list[Place]:
    """All are opened before any is used, so one wrong name stops a `clear` of the rest."""
    # A folder's own name may have a comma or an equals sign in it.
    tiers = [
        tier
        for it in named
        for tier in ([f"{it}=0"] if it and Path(it).is_dir() else it.split(","))
    ]
    stored = [tier.place for tier in spec.parse(tiers, sized=False) if tier.place != spec.RAM]
    if not stored:
        raise BadInput("A RAM tier lives inside its engine. Name a folder or an s3:// tier.")
    return [Place(it, progress) for it in stored]
