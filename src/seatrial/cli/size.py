"""The command that sizes a tier before anything is bought."""

from pathlib import Path
from typing import Annotated

from seatrial.cli import options, output
from seatrial.cli.options import (
    BlockTokens,
    Columns,
    Number,
    Text,
    TimeUnit,
    Whole,
    flag,
    option,
)
from seatrial.errors import BadInput
from seatrial.geometry import Dtype


def size(
    model: Annotated[Text, option("A config.json, its folder or a hub id.", "MODEL")] = None,
    kv_dtype: Annotated[Dtype | None, option("Of the KV. [default: the model's]")] = None,
    tensor_parallel: Annotated[Whole, option("Ranks that share the model.", "N")] = None,
    one_copy: Annotated[
        bool, flag("--one-copy", "KV that several ranks hold is stored once.")
    ] = False,
    kv_bytes_per_token: Annotated[Whole, option("In place of --model.", "N")] = None,
    trace: Annotated[Path | None, option("Requests, with block hashes if any.", "FILE")] = None,
    hit_rate: Annotated[Text, option("A target. [default: 90% of the reuse]", "SHARE")] = None,
    capacity: Annotated[Text, option("A tier to try, in place of a target.", "SIZE")] = None,
    ram: Annotated[Text, option("A cache in front of the tier.", "SIZE")] = None,
    peak_window: Annotated[Text, option("Peaks are means over it. [default: 10s]", "TIME")] = None,
    state_every: Annotated[
        Whole, option("Tokens between saves of recurrent state. [default: 512]", "N")
    ] = None,
    plot: Annotated[Path | None, option("Draw the curve: .svg, .png or .pdf.", "FILE")] = None,
    time_unit: TimeUnit = None,
    block_tokens: BlockTokens = None,
    column: Columns = None,
    tokenizer: Annotated[Text, option("For a trace of text: a folder or hub id.", "NAME")] = None,
    conversations: Annotated[Whole, option("Restored at once. [default: 1]", "N")] = None,
    input_tokens: Annotated[Whole, option("In each. [default: the trace's mean]", "N")] = None,
    bandwidth: Annotated[Text, option("Of the storage, such as 10GB/s.", "RATE")] = None,
    latency: Annotated[Text, option("A restore's fixed cost. [default: 0]", "TIME")] = None,
    prefill_rate: Annotated[Text, option("Tokens a second, to weigh recompute.", "RATE")] = None,
    tflops: Annotated[Number, option("Or what the cards sustain together.", "X")] = None,
    json: output.Json = False,
) -> None:
    """Size KV tiers and predict restore time, with no hardware."""
    from seatrial.plan.sizing import Sizing
    from seatrial.plan.workloads import Trace
    from seatrial.trial import size as sizing

    asked = options.settings(
        Sizing,
        model=model,
        kv_dtype=kv_dtype,
        tensor_parallel=tensor_parallel,
        one_copy=one_copy or None,
        kv_bytes_per_token=kv_bytes_per_token,
        tokenizer=tokenizer,
        hit_rate=hit_rate,
        capacity=capacity,
        ram=ram,
        peak_window=peak_window,
        state_every=state_every,
        conversations=conversations,
        input_tokens=input_tokens,
        bandwidth=bandwidth,
        latency=latency,
        prefill_rate=prefill_rate,
        tflops=tflops,
    )
    reading = {
        "time_unit": time_unit,
        "block_tokens": block_tokens,
        "columns": options.pairs(column),
    }
    if not trace and (plot or any(reading.values())):
        raise BadInput("--plot, --time-unit, --block-tokens and --column need --trace.")
    if plot and plot.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise BadInput(f"--plot: {plot} must end in .svg, .png or .pdf.")
    if plot:
        options.require_room(plot)
    source = options.settings(Trace, file=str(trace), **reading) if trace else None
    answer = sizing.run(asked, source, output.progress)
    if plot and answer.curve:
        from seatrial.report import size_plot

        size_plot.save(answer, plot)
    elif plot:
        answer.notes.append(f"{plot} was not drawn: the trace shows no reuse.")
    if json:
        output.json({it: getattr(answer, it) for it in ("metrics", "tiers", "curve", "notes")})
    else:
        from seatrial.report import size as report

        output.show(report.render(answer))
