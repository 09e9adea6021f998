"""Reads a whole trace into arrays, in order of time."""

from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from seatrial.errors import BadInput
from seatrial.evidence.trace import MAX_REFERENCES, TraceArrays
from seatrial.measure import traces
from seatrial.measure.traces import bulk, tabular
from seatrial.plan.workloads import MAX_REQUESTS, Trace

_BATCH, _FEW = 1000, 20


def read(
    settings: Trace, count_tokens: Callable[[str], int], progress: Callable[[int], None]
) -> tuple[TraceArrays, list[str]]:
    """Also says what was done to it. `progress` hears how many requests have been read."""
    path = Path(settings.file).expanduser()
    try:
        trace = _joined(path, bulk.batches(path, tabular.Reader(settings)), progress)
    except bulk.NotPlain:
        trace = _joined(path, _by_rows(path, tabular.Reader(settings), count_tokens), progress)
    notes, kept = [], (trace.input_tokens > 0) & (trace.output_tokens > 0)
    if not kept.any():
        raise BadInput(f"{path} holds no request with both input and output tokens.")
    if not kept.all():
        notes.append(f"Requests with no input or no output ({(~kept).sum():,}) were left out.")
        trace = _taken(trace, np.flatnonzero(kept))
    if trace.times is not None and (np.diff(trace.times) < 0).any():
        notes.append("The trace was out of order, and was sorted by time.")
        order = np.argsort(trace.times, kind="stable")
        gaps = np.diff(trace.times[order])
        if len(gaps) > _FEW and gaps.max() > gaps.sum() / 2:  # It would thin out every rate.
            raise BadInput(
                f"{path} is out of order, and one gap is most of its length, as a wrong time "
                "would make it. Check the earliest and the latest, and sort it by time."
            )
        trace = _taken(trace, order)
    return trace, notes


def _by_rows(
    path: Path, reader: tabular.Reader, count_tokens: Callable[[str], int]
) -> Iterator[TraceArrays]:
    rows, block_tokens = traces.rows(path, reader), 0
    while True:
        times, sizes, ids = array("d"), array("q"), array("Q")
        for _, row in rows:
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
                    raise BadInput(f"{path} mixes formats with different blocks.")
                ids.extend(row.hashes)
                block_tokens = row.block_tokens
            if len(sizes) >= 3 * _BATCH:
                break
        if not sizes:
            return
        inputs, outputs, counts = np.asarray(sizes).reshape(-1, 3).T
        yield TraceArrays(np.asarray(times), inputs, outputs, counts, np.asarray(ids), block_tokens)


def _joined(
    path: Path, batches: Iterator[TraceArrays], progress: Callable[[int], None]
) -> TraceArrays:
    """An array.array grows in place, where joining parts would hold everything twice."""
    columns, block_tokens = [array(code) for code in "dqqqQ"], 0
    for batch in batches:
        *parts, block_tokens = vars(batch).values()
        for column, part in zip(columns, parts, strict=True):
            column.frombytes(b"" if part is None else part.tobytes())
        if len(columns[1]) > MAX_REQUESTS or len(columns[-1]) > MAX_REFERENCES:
            raise BadInput(
                f"{path} has over {MAX_REQUESTS:,} requests or over {MAX_REFERENCES:,} block "
                "hashes. Give a shorter span of it."
            )
        progress(len(columns[1]))
    times, inputs, outputs, counts, ids = map(np.asarray, columns)
    if 0 < len(times) < len(inputs):
        raise BadInput(f"{path} has times for only some requests. Give all a time, or none.")
    return TraceArrays(times if len(times) else None, inputs, outputs, counts, ids, block_tokens)


def _taken(trace: TraceArrays, requests: np.ndarray) -> TraceArrays:
    counts = trace.block_counts[requests]
    places = np.repeat(trace.block_counts.cumsum()[requests] - counts.cumsum(), counts)
    places += np.arange(len(places), dtype=np.int32)
    return TraceArrays(
        None if trace.times is None else trace.times[requests],
        trace.input_tokens[requests],
        trace.output_tokens[requests],
        counts,
        trace.block_ids[places],
        trace.block_tokens,
    )
