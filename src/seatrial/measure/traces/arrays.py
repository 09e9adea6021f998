"""Reads a whole trace into arrays."""

from array import array
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from seatrial.errors import BadInput
from seatrial.evidence.trace import MAX_REFERENCES, TraceArrays
from seatrial.measure import tables, traces
from seatrial.measure.traces import tabular
from seatrial.plan.values import MAX_TOKENS
from seatrial.plan.workloads import Trace

_CHUNK = 1 << 18
_TOKENS = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)]
_TYPES = {
    "time": Annotated[float, msgspec.Meta(ge=0)],
    "input": _TOKENS,
    "output": _TOKENS,
    "hashes": list[int],
}


def read(
    settings: Trace, count_tokens: Callable[[str], int], progress: Callable[[int], None]
) -> TraceArrays:
    """`count_tokens` is for a trace of text. `progress` hears how many requests have been read."""
    return _in_bulk(settings, progress) or _by_rows(settings, count_tokens, progress)


def _by_rows(
    settings: Trace, count_tokens: Callable[[str], int], progress: Callable[[int], None]
) -> TraceArrays:
    times, sizes, ids, block_tokens = array("d"), array("q"), array("Q"), 0
    for number, row in enumerate(traces.read(settings), 1):
        history = 0
        for question, answer in row.dialogue:
            asked, answered = history + count_tokens(question), count_tokens(answer)
            sizes.extend((asked, answered, 0))
            history = asked + answered
        if not row.dialogue:
            sizes.extend((row.input_tokens, row.output_tokens, len(row.hashes)))
        if row.time is not None:
            times.append(row.time)
        if row.hashes:
            if block_tokens not in (0, row.block_tokens):
                raise BadInput(f"{settings.file} mixes formats with different blocks.")
            ids.extend(row.hashes)
            block_tokens = row.block_tokens
            _within_limit(settings, len(ids))
        if not number % 10_000:
            progress(len(sizes) // 3)
    inputs, outputs, counts = np.asarray(sizes).reshape(-1, 3).T
    timed = np.asarray(times) if len(times) == len(inputs) else None
    return TraceArrays(timed, inputs, outputs, counts, np.asarray(ids, np.uint64), block_tokens)


def _in_bulk(settings: Trace, progress: Callable[[int], None]) -> TraceArrays | None:
    """JSON lines of one shape with whole-number hashes, as the large public traces are.

    It gives up at anything else, good or bad, and leaves that to the reader that can name a line.
    """
    path, reader = Path(settings.file).expanduser(), tabular.Reader(settings)
    if tables.first_character(path) != "{":
        return None
    try:
        record = msgspec.json.decode(next(tables.lines(path)))
        first, columns = reader.row(record), reader.columns(tuple(record))
    except (msgspec.DecodeError, RecursionError, BadInput):
        return None
    if not (first and first.hashes and first.time is not None) or len({*columns.values()}) < 4:
        return None
    parts: list[list[Any]] = []
    ids, requests = array("q"), 0
    try:
        for rows in _chunks(path, record, columns):
            *numbers, hashes = (list(map(attrgetter(role), rows)) for role in _TYPES)
            parts.append([*map(np.array, numbers), np.array(list(map(len, hashes)))])
            ids.frombytes(np.fromiter(chain.from_iterable(hashes), np.int64).tobytes())
            _within_limit(settings, len(ids))
            progress(requests := requests + len(rows))
    except (msgspec.DecodeError, RecursionError, OverflowError):
        return None
    times, inputs, outputs, counts = map(np.concatenate, zip(*parts, strict=True))
    size, kept = first.block_tokens, (inputs > 0) & (outputs > 0)
    fits = (counts == 0) | (counts == inputs // size) | (counts == -(-inputs // size))
    if not fits.all() or (np.diff(times) < 0).any() or requests > settings.requests:
        return None
    block_ids = np.frombuffer(ids, np.uint64)
    if not kept.all():
        block_ids = block_ids[np.repeat(kept, counts)]
    seconds = (times[kept] - times[0]) * reader.seconds_a_unit
    return TraceArrays(seconds, inputs[kept], outputs[kept], counts[kept], block_ids, size)


def _chunks(path: Path, first: dict[str, Any], columns: dict[str, str]) -> Iterator[list[Any]]:
    others = {f"other{n}": it for n, it in enumerate(first) if it not in columns.values()}
    fields: list[Any] = [*_TYPES.items(), *((name, Any, None) for name in others)]
    shape = msgspec.defstruct(
        "Line", fields, rename=(columns | others), forbid_unknown_fields=True, gc=False
    )
    decoder = msgspec.json.Decoder(shape)
    with tables.opened(path) as text:
        while chunk := text.read(_CHUNK) + text.readline(tables.MAX_LINE):
            if rows := decoder.decode_lines(chunk):
                yield rows


def _within_limit(settings: Trace, references: int) -> None:
    if references > MAX_REFERENCES:
        raise BadInput(
            f"{settings.file} has over {MAX_REFERENCES:,} block hashes. Give a shorter span of it."
        )
