"""Sizes a tier from a model's config and a trace, with no hardware."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from seatrial import geometry, hub
from seatrial.errors import BadInput
from seatrial.evidence.trace import TraceArrays
from seatrial.judge import sizing
from seatrial.measure.load import prompts
from seatrial.measure.traces import arrays
from seatrial.measure.traces.tabular import UnknownTimeUnit
from seatrial.plan.sizing import Sizing
from seatrial.plan.workloads import Trace

_QUIET = 2.0  # Seconds between lines of progress.
_MANY = 5_000_000  # Requests and hashes that take about a second to work through.


def run(asked: Sizing, trace: Trace | None, progress: Callable[[str], None]) -> sizing.Answer:
    if not (asked.model or asked.kv_bytes_per_token or trace):
        raise BadInput("There is nothing to size. Give --model, --trace or both.")
    layout, arithmetic, notes = None, None, list[str]()
    if asked.model:
        path = hub.config(asked.model)
        try:
            layout = geometry.read_layout(path)
        except BadInput as error:
            if not isinstance(error.__cause__, BadInput):  # The file is broken, not the layout.
                raise
            way_out = "If you know the KV's size, give --kv-bytes-per-token in place of --model."
            raise BadInput(f"{error}\n{way_out}") from error
        layout.footprint(ranks=asked.tensor_parallel)  # Refuses a bad split before a long read.
        if layout.dtype == "float32" and not asked.kv_dtype:
            layout = replace(layout, dtype="bfloat16")
            notes.append("vLLM serves a float32 model in 16 bits. If yours won't, give --kv-dtype.")
        try:
            arithmetic = geometry.read(path) if asked.tflops else None
        except BadInput as error:
            raise BadInput(f"{error}\nGive --prefill-rate in place of --tflops.") from error
    elif asked.tflops and asked.kv_bytes_per_token:
        raise BadInput("--tflops needs --model. Give --prefill-rate in its place.")
    requests = _read(trace, asked.tokenizer, notes, progress) if trace else None
    found = sizing.answer(asked, layout, arithmetic, requests)
    found.notes[:0] = notes
    return found


def _read(
    trace: Trace, tokenizer: str | None, notes: list[str], progress: Callable[[str], None]
) -> TraceArrays:
    due = time.monotonic() + _QUIET

    def tell(requests: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            progress(f"Read {requests:,} requests")
            due = time.monotonic() + _QUIET

    @cache
    def vocabulary() -> prompts.Vocabulary:
        if not tokenizer:
            notes.append("This trace is text, so its words were counted. Give --tokenizer.")
        return prompts.vocabulary(tokenizer or prompts.WORDS)

    def read(settings: Trace) -> TraceArrays:
        found, said = arrays.read(settings, lambda text: vocabulary().count(text), tell)
        notes.extend(said)
        if len(found.input_tokens) + len(found.block_ids) > _MANY:
            progress(f"Sizing for {len(found.input_tokens):,} requests")
        return found

    try:
        return read(trace)
    except UnknownTimeUnit:
        notes.append("The trace's times could be seconds or milliseconds. Give --time-unit.")
        return replace(read(trace.model_copy(update={"time_unit": "s"})), times=None)
