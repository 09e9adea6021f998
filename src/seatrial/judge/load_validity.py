"""Ways in which any load run can mislead."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from seatrial.evidence.verdict import Check
from seatrial.judge import samples
from seatrial.judge.samples import LAG_SECONDS, Load
from seatrial.metrics import Metric
from seatrial.phrase import Phrase, sentences
from seatrial.plan.workloads import Level
from seatrial.units import Unit, show

LAG_SHARE = 0.02
# What unrelated prompts may share: a BOS token and a chance word, or a chat template.
SHARED_TOKENS = {"completions": 8, "chat": 128}


def token_counts(who: str, load: Load) -> Check:
    """An engine that cuts prompts or answers short does less work than it is credited with."""
    totals = load.totals
    if math.isnan(totals["input_tokens"] + totals["output_tokens"]):
        fault = Phrase(
            "{who} got no token counts. The server must honour stream_options.include_usage.",
            who=who,
        )
    elif count := totals["wrong_outputs"]:
        fault = Phrase(
            "{who} got {count:,.0f} answers of the wrong length. "
            "The server must honour ignore_eos.",
            who=who,
            count=count,
        )
    elif count := totals["short_inputs"]:
        fault = Phrase(
            "{who} had {count:,.0f} prompts counted short. "
            "The server truncates them, or the tokenizer is not the model's.",
            who=who,
            count=count,
        )
    else:
        return Check(
            "Equal work", True, Phrase("The server counted the tokens that were asked for.")
        )
    return Check("Equal work", False, fault)


def fresh_prompts(who: str, load: Load, api: str) -> Check:
    """Some hits are the workload's own: a shared prefix, or an earlier turn."""
    totals = load.totals
    if totals["unearned_hits"] > SHARED_TOKENS[api] * totals["ok"] + 0.02 * totals["input_tokens"]:
        each = totals["unearned_hits"] / totals["ok"]
        detail = Phrase(
            "{who} found {count:.0f} tokens of each new prompt already cached. "
            "The engine's cache or its counts are wrong.",
            who=who,
            count=each,
        )
        return Check("Fresh prompts", False, detail)
    if math.isnan(totals["cached_tokens"]):
        detail = Phrase("Every run had prompts of its own, though the server counts no hits.")
    else:
        detail = Phrase("Every run had prompts of its own, and no others were found cached.")
    return Check("Fresh prompts", True, detail)


def client_kept_up(who: str, runs: Sequence[Load], level: Level, judged: Iterable[Metric]) -> Check:
    def lagged(how: str) -> Check:
        way_out = Phrase('Give it cores of its own and more "processes", or lower the load.')
        return Check("The client kept up", False, sentences(how, way_out))

    late = sum(run.totals["send_lag"] for run in runs)
    sent = sum(run.totals["ok"] + run.totals["failed"] for run in runs)
    # With a concurrency, being late leaves a place empty. With a rate, it moves the arrivals.
    capacity = (level.concurrency or sent) * sum(run.seconds for run in runs)
    if late > LAG_SECONDS * sent and late > LAG_SHARE * capacity:
        lag = show(late / sent, Unit.SECONDS)
        return lagged(Phrase("{who} sent requests {lag} late on average.", who=who, lag=lag))
    for metric in judged:
        if metric.timing and (shifts := [it for run in runs if (it := _shift(metric, run))]):
            value, moved = np.mean(shifts, axis=0)
            if moved > LAG_SECONDS and moved > LAG_SHARE * value:
                return lagged(
                    Phrase(
                        "{who} lagged enough to move {metric} by {shift}.",
                        who=who,
                        metric=metric.name,
                        shift=show(moved, Unit.SECONDS),
                    )
                )
    return Check(
        "The client kept up", True, Phrase("Its lag could move no judged value by 5 ms and 2%.")
    )


def _shift(metric: Metric, run: Load) -> tuple[float, float] | None:
    """The metric, and how far lag could have moved it either way."""
    if not math.isfinite(value := samples.value(metric, run)):
        return None
    ends = (samples.statistic(metric, end) for end in run.doubted.get(metric.timing or "", ()))
    return value, max((abs(end - value) for end in ends), default=0.0)
