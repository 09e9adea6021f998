"""Reads plain CSV and JSON lines a column at a time, as the large public traces need.

The row reader learns the conventions from the first row, and libraries parse the rest. Anything
unusual, good or bad, is left to the row reader, which can name a line.
"""

import re
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from seatrial.evidence.trace import TraceArrays
from seatrial.measure import tables, traces
from seatrial.measure.traces.tabular import Reader, fits
from seatrial.plan.values import MAX_TOKENS

_CHUNK = 1 << 18
_TYPES = {"time": float, "input": int, "output": int, "hashes": list[int]}
Columns = dict[str, Any]


class NotPlain(Exception):
    pass


def batches(path: Path, reader: Reader) -> Iterator[TraceArrays]:
    _, first = next(traces.rows(path, reader), (0, None))
    if not first or first.dialogue or (opening := tables.first_character(path)) == "[":
        raise NotPlain
    size, names = first.block_tokens, reader.columns(reader.names)
    for columns in (_json if opening == "{" else _csv)(path, reader, names):
        inputs, outputs, times = columns["input"], columns["output"], columns.get("time")
        counts = columns.get("counts", np.zeros_like(inputs))
        plain = (np.minimum(inputs, outputs) >= 0) & (np.maximum(inputs, outputs) <= MAX_TOKENS)
        plain &= (counts == 0) | (size > 0 and fits(counts, inputs, size))
        if times is not None:
            plain &= (times >= 0) & (times < np.inf)
            times = reader.seconds(times)
        if not plain.all():
            raise NotPlain
        ids = columns.get("hashes", np.empty(0, np.uint64))
        yield TraceArrays(times, inputs, outputs, counts, ids, size)


def _json(path: Path, reader: Reader, names: dict[str, str]) -> Iterator[Columns]:
    others = {f"other{n}": it for n, it in enumerate(reader.names) if it not in names.values()}
    fields: list[Any] = [*((it, _TYPES[it]) for it in names), *((it, Any, None) for it in others)]
    try:
        shape = msgspec.defstruct(
            "Line", fields, rename=names | others, forbid_unknown_fields=True, gc=False
        )
        decoder = msgspec.json.Decoder(shape)
        for chunk in _chunks(path, 0):
            rows = decoder.decode_lines(chunk)
            found: Columns = {role: list(map(attrgetter(role), rows)) for role in names}
            if (hashes := found.pop("hashes", None)) is not None:
                found["counts"] = list(map(len, hashes))
                found["hashes"] = chain.from_iterable(hashes)
            yield {
                role: np.fromiter(it, float if role == "time" else np.int64)
                for role, it in found.items()
            }
    except (msgspec.DecodeError, ValueError, RecursionError, OverflowError) as error:
        raise NotPlain from error


def _csv(path: Path, reader: Reader, names: dict[str, str]) -> Iterator[Columns]:
    import pyarrow as pa
    from pyarrow import csv

    if "hashes" in names:
        raise NotPlain
    line, separator, header = tables.header(path, reader.is_header, "")
    options = (
        csv.ReadOptions(column_names=header, use_threads=False),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True),
        csv.ConvertOptions(
            include_columns=list(dict.fromkeys(names.values())),
            column_types=dict.fromkeys(names.values(), pa.string()),
        ),
    )
    try:
        for chunk in _chunks(path, line):
            # Arrow knows no comments, reads hexadecimal, and would not miss a closing quote.
            if "#" in chunk or "0x" in chunk or "0X" in chunk or chunk.count('"') % 2:
                raise NotPlain
            table = csv.read_csv(pa.py_buffer(chunk.encode()), *options)
            found = {it: table[names[it]].cast("int64").to_numpy() for it in ("input", "output")}
            if "time" in names:
                cells = table[names["time"]]
                found["time"] = _dates(cells) if reader.dated else cells.cast("double").to_numpy()
            yield found
    except pa.ArrowInvalid as error:
        raise NotPlain from error


def _dates(cells: Any) -> Any:
    """Seconds since the epoch, to the microsecond as Python's are."""
    import pyarrow as pa

    zoned = len(cells) and re.search(r":.*[Z+-]", cells[0].as_py())
    moments = cells.cast(pa.timestamp("ns", "UTC" if zoned else None))
    return moments.cast("int64").to_numpy() // 1000 / 1e6


def _chunks(path: Path, skipped: int) -> Iterator[str]:
    """Whole lines."""
    with tables.opened(path) as text:
        for _ in range(skipped):
            text.readline()
        while chunk := text.read(_CHUNK):
            if len(rest := text.readline(tables.MAX_LINE)) == tables.MAX_LINE:
                raise NotPlain
            yield chunk + rest
