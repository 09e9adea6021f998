"""Findings on the KV cache's hit rate, held against the reuse that the workload has."""

import math
from collections.abc import Iterator

from seatrial.evidence.advice import Finding, Split
from seatrial.judge.advice.bottlenecks import Ranked, percent
from seatrial.judge.advice.case import Case
from seatrial.phrase import Phrase, sentences
from seatrial.plan.workloads import Restore, Trace
from seatrial.units import Unit, show


def working_set(case: Case) -> float:
    """The bytes of all distinct prompts in a run. A cache of this size misses no reuse."""
    workload, totals = case.plan.workloads[case.source.name], case.load.totals
    if isinstance(workload, Restore):
        return workload.conversations * workload.input_tokens * case.token_bytes
    return max(totals["input_tokens"] - totals["reusable"], 0) / len(case.runs) * case.token_bytes


def reuse(case: Case) -> float:
    """The hit rate of a cache with no limit: the top of the curve."""
    share = case.of_input("reusable") - case.of_input("rounded_off")
    return 1.0 if share > 1 else share


def findings(case: Case, split: Split) -> Iterator[Ranked]:
    limits, hits, most = case.plan.advice, case.of_input("cached_tokens"), reuse(case)
    rates = Phrase(
        "The hit rate was {hits}, and a cache with no limit would give {most}.",
        hits=percent(hits),
        most=percent(most),
    )
    if math.isnan(hits):
        if most >= limits.least_reuse:
            yield 0.0, _uncounted(most)
    elif hits > limits.high_hit_rate:
        yield (
            0.0,
            Finding(
                rule="look-at-loading",
                title=Phrase("The KV cache is large enough: look at model loading and checkpoints"),
                evidence=[rates],
                action=Phrase('Compare the arms with probes of kind "weights" and "checkpoint".'),
                gain=Phrase('The card-hours that faster loads win back, which "cost" can price.'),
            ),
        )
    elif most > hits and most - hits >= limits.least_reuse:
        yield _too_small(case, split, rates, hits, most)
    else:
        yield (
            0.0,
            Finding(
                rule="no-more-reuse",
                title=Phrase("More KV cache would not help this workload"),
                evidence=[rates],
                action=Phrase(
                    "Buy no more cache for it. If real traffic has more reuse, replay a trace of "
                    "that."
                ),
                gain=Phrase("Next to none."),
            ),
        )


def _too_small(case: Case, split: Split, rates: Phrase, hits: float, most: float) -> Ranked:
    evidence, workload = [rates], case.plan.workloads[case.source.name]
    if (size := working_set(case)) > 0:
        evidence.append(Phrase("All that a run sends fits in {size}.", size=show(size, Unit.BYTES)))
    computing = (split.parts["compute"] + split.parts["queue"]) / split.ttft
    saving = computing * (most - hits) / (1 - hits)
    # What is no longer computed must be read, at a bandwidth that may be known.
    if (relative := case.engines * case.token_bytes / case.read_ceiling / case.pace) > 0:
        saving *= max(1 - relative, 0)
        gain = Phrase(
            "About {share} of mean TTFT, with KV read at the storage's measured {bandwidth}.",
            share=percent(saving),
            bandwidth=show(case.read_ceiling, Unit.BANDWIDTH),
        )
    elif saving:
        gain = Phrase(
            "Up to {share} of mean TTFT, less the time to read the KV.", share=percent(saving)
        )
    else:
        gain = Phrase(
            "Up to {share} of input tokens need not be computed.", share=percent(most - hits)
        )
    if case.storage and not hits:
        action = Phrase(
            "Nothing at all came from this arm's cache. Before enlarging it, check that it is on "
            "and that every engine reaches it."
        )
    elif isinstance(workload, Trace):
        action = Phrase(
            "Add capacity, and choose how much from the curve that `seatrial size --trace "
            "{file}` draws.",
            file=workload.file,
        )
    else:
        action = Phrase("Add a KV tier, or enlarge it, to hold the prompts that come back.")
    if case.engines > 1 and hits and not isinstance(workload, Restore):
        routing = Phrase("First check that a prompt comes back to an engine that can reach its KV.")
        action = sentences(routing, action)
    if low := hits < case.plan.advice.low_hit_rate:
        title = Phrase("The KV cache is too small for the workload's reuse")
    else:
        title = Phrase("The hit rate is fair, and a larger KV cache would still raise it")
    return saving, Finding(
        rule="cache-too-small" if low else "cache-could-grow",
        title=title,
        evidence=list(evidence),
        action=action,
        gain=gain,
        saving=saving if computing else None,
    )


def _uncounted(most: float) -> Finding:
    return Finding(
        rule="count-hits",
        title=Phrase("The KV hit rate is unknown"),
        evidence=[
            Phrase(
                "{share} of input tokens could be reused, and the server counts no hits.",
                share=percent(most),
            )
        ],
        action=Phrase(
            "Start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report."
        ),
        gain=Phrase("Unknown until it is measured."),
    )
