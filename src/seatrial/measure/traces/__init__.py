"""Reads a trace as a stream of requests, whatever its format."""

from collections.abc import Iterator
from pathlib import Path

import ijson
import msgspec

from seatrial.errors import BadInput
from seatrial.measure import tables
from seatrial.measure.traces import sharegpt, tabular
from seatrial.measure.traces.row import Row
from seatrial.plan.workloads import Trace

__all__ = ["Row", "read", "rows"]


def read(settings: Trace, folder: Path = Path()) -> Iterator[Row]:
    """Rows with nothing to send or to generate, as a log has for failures, are left out."""
    path, count, latest = folder / Path(settings.file).expanduser(), 0, 0.0
    for place, row in rows(path, tabular.Reader(settings)):
        if row.time is not None:
            if row.time < latest:
                raise BadInput(
                    f"{path}:{place}: this is earlier than the row before. Sort the trace by time."
                )
            latest = row.time
        if row.dialogue or (row.input_tokens and row.output_tokens):
            yield row
            if (count := count + 1) == settings.requests:
                return
    if not count:
        raise BadInput(f"{path} holds no request.")


def rows(path: Path, reader: tabular.Reader) -> Iterator[tuple[int | str, Row]]:
    """Every row as it stands, with its place in the file."""
    for place, record in _records(path, reader):
        try:
            if not isinstance(record, dict):
                raise BadInput("this is not an object with named fields.")
            row = sharegpt.row(record) if "conversations" in record else reader.row(record)
        except BadInput as error:
            raise type(error)(f"{path}:{place}: {error}") from None
        yield place, row


def _records(path: Path, reader: tabular.Reader) -> Iterator[tuple[int | str, object]]:
    opening = tables.first_character(path)
    if opening == "[":
        yield from _array(path)
    elif opening == "{":
        for number, line in enumerate(tables.lines(path), 1):
            try:
                if line.strip():
                    yield number, msgspec.json.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise BadInput(f"{path}:{number}: this is not one JSON object: {error}.") from None
    else:
        needs = 'input and output tokens. Name the columns in "columns" or with --column'
        yield from tables.rows(path, reader.is_header, needs)


def _array(path: Path) -> Iterator[tuple[str, object]]:
    done: list[object] = ijson.sendable_list()
    parser, count = ijson.items_coro(done, "item", use_float=True), 0
    with tables.opened(path) as text:
        try:
            while piece := text.read(1 << 16):
                parser.send(piece.encode())
                for record in done:
                    yield f"entry {(count := count + 1)}", record
                done.clear()
            parser.close()
        except ijson.JSONError as error:
            cause = str(error).partition("\n")[0]
            raise BadInput(f"{path}:entry {count + len(done) + 1}: {cause}") from None
