"""Ways in which any load run can mislead."""

from collections.abc import Iterable, Sequence

import numpy as np

from seatrial.evidence.requests import column, succeeded
from seatrial.evidence.verdict import Check
from seatrial.judge import samples
from seatrial.judge.samples import Load
from seatrial.metrics import Metric
from seatrial.plan.workloads import Restore, Synthetic
from seatrial.units import Unit, show

LAG_SECONDS, LAG_SHARE = 0.005, 0.02
SHORTEST_INPUT = 0.95
# What unrelated prompts may share: a BOS token and a chance word, or a chat template.
SHARED_TOKENS = {"completions": 8, "chat": 128}


def token_counts(who: str, load: Load, input_tokens: int, output_tokens: int) -> Check:
    """An engine that cuts prompts or answers short does less work than it is credited with."""
    ok = succeeded(load.requests)
    inputs, outputs = (
        column(load.requests, name)[ok] for name in ("input_tokens", "output_tokens")
    )
    if np.isnan(inputs).any() or np.isnan(outputs).any():
        fault = "got no token counts. The server must honour stream_options.include_usage."
    elif (outputs != output_tokens).any():
        fault = (
            f"asked for {output_tokens} output tokens and got "
            f"{outputs[outputs != output_tokens][0]:.0f}. The server must honour ignore_eos."
        )
    elif (inputs < SHORTEST_INPUT * input_tokens).any():
        fault = (
            f"sent {input_tokens} input tokens and the server counted {inputs.min():.0f}. "
            "It truncates prompts, or the tokenizer is not the model's."
        )
    else:
        return Check("Equal work", True, "The server counted the tokens that were asked for.")
    return Check("Equal work", False, f"{who} {fault}")


def fresh_prompts(who: str, load: Load, workload: Synthetic | Restore) -> Check:
    cached = column(load.requests, "cached_tokens")
    known = cached[~np.isnan(cached)]
    allowed = min(SHARED_TOKENS[workload.api], workload.input_tokens) + 0.02 * workload.input_tokens
    if len(known) and known.mean() > allowed:
        detail = (
            f"{who} found {known.mean():.0f} tokens of each new prompt already cached. "
            "The engine's cache or its counts are wrong."
        )
        return Check("Fresh prompts", False, detail)
    evidence = "and none was found cached" if len(known) else "though the server counts no hits"
    return Check("Fresh prompts", True, f"Every run had prompts of its own, {evidence}.")


def client_kept_up(who: str, runs: Sequence[Load], level: int, judged: Iterable[Metric]) -> Check:
    way_out = "Give the client a core of its own, or lower the concurrency."
    late = np.concatenate([column(run.requests, "send_lag") for run in runs])
    idle = float(late.sum()) / (level * sum(run.seconds for run in runs))
    if late.mean() > LAG_SECONDS and idle > LAG_SHARE:
        detail = f"{who} sent requests {show(late.mean(), Unit.SECONDS)} late on average. {way_out}"
        return Check("The client kept up", False, detail)
    for metric in judged:
        if metric.timing and (shifts := [it for run in runs if (it := _shift(metric, run))]):
            value, moved = np.mean(shifts, axis=0)
            if moved > LAG_SECONDS and moved > LAG_SHARE * value:
                detail = (
                    f"{who} read late enough to move {metric.name} by {show(moved, Unit.SECONDS)}."
                )
                return Check("The client kept up", False, f"{detail} {way_out}")
    return Check("The client kept up", True, "Its lag could move no judged value by 5 ms and 2%.")


def _shift(metric: Metric, run: Load) -> tuple[float, float] | None:
    """The metric, and how far lag could have moved it either way."""
    assert metric.timing is not None
    timings = samples.timings(metric.timing, run.requests)
    if not np.isfinite(value := samples.statistic(metric, timings)):
        return None
    doubts = samples.timing_doubts(metric.timing, run.requests)
    ends = (samples.statistic(metric, timings + sign * doubts) for sign in (-1, 1))
    return value, max(abs(end - value) for end in ends)
