"""Findings on the resource that requests waited for."""

import math
from collections.abc import Iterator

from seatrial.evidence.advice import Finding, Split
from seatrial.judge.advice.case import Case
from seatrial.phrase import Phrase, sentences
from seatrial.units import Unit, show

Ranked = tuple[float, Finding]
"""With the share of TTFT that is at stake."""


def percent(share: float) -> str:
    return show(share, Unit.FRACTION)


def client(case: Case, split: Split) -> Iterator[Ranked]:
    """Comes first, since every other figure is in doubt until it is put right."""
    named = case.lags()
    share = split.parts["client"] / split.ttft
    if not named and share < case.plan.advice.least_share:
        return
    cpu = sum(run.client_cpu_seconds for run in case.runs) / case.load.seconds
    lag = Phrase(
        "The client's own lag was up to {share} of a mean TTFT of {ttft}, and it used "
        "{cores:.2f} cores.",
        share=percent(share),
        ttft=show(split.ttft, Unit.SECONDS),
        cores=cpu,
    )
    yield (
        2 + share,
        Finding(
            rule="client-overloaded",
            title=Phrase("The load generator is the bottleneck"),
            evidence=[*named, lag],
            action=Phrase(
                'Give the client cores of its own and more "processes", or lower the load, and run '
                "the trial again. Buy nothing on these figures."
            ),
            gain=Phrase("Figures that are the platform's, and not the client's."),
        ),
    )


def resources(case: Case, split: Split) -> Iterator[Ranked]:
    shares = {part: seconds / split.ttft for part, seconds in split.parts.items()}
    used = {str(it.resource): it for it in split.ceilings}

    def bound(
        rule: str, share: float, title: Phrase, action: Phrase, *more: str
    ) -> Iterator[Ranked]:
        if share < max(case.plan.advice.least_share, 1e-9):
            return
        took = Phrase(
            "It accounts for {share} of a mean TTFT of {ttft}.",
            share=percent(share),
            ttft=show(split.ttft, Unit.SECONDS),
        )
        gain = Phrase(
            "Twice the speed would cut mean TTFT by about {share}, or {time}.",
            share=percent(share / 2),
            time=show(split.ttft * share / 2, Unit.SECONDS),
        )
        yield (
            share / 2,
            Finding(
                rule=rule,
                title=title,
                evidence=[took, *more],
                action=action,
                gain=gain,
                saving=share / 2,
            ),
        )

    def against(*names: str) -> Iterator[Phrase]:
        for it in (used[name] for name in names if name in used):
            yield Phrase(
                "While requests waited, the rate of {resource} was {used}, against a measured "
                "ceiling of {most}.",
                resource=it.resource,
                used=show(it.used, it.unit),
                most=show(it.most, it.unit),
            )

    yield from bound(
        "storage-bound",
        shares["storage"],
        Phrase("Storage bandwidth limits the time to first token"),
        _more_storage(case),
        *against("storage reads"),
    )
    yield from bound(
        "transfer-bound",
        shares["transfer"],
        Phrase("Moving KV to the cards limits the time to first token"),
        Phrase(
            "Check the width, speed and NUMA node of each link, then add links. More drives "
            "would not help."
        ),
        *against("the network", "copies to the cards"),
    )
    # With prefill far from its ceiling, a queue is for something else, such as KV memory.
    prefill = used.get("prefill")
    for_compute = prefill is not None and 2 * prefill.used / prefill.most >= shares["queue"]
    yield from bound(
        "compute-bound",
        shares["compute"] + shares["queue"] * for_compute,
        Phrase("Compute limits the time to first token"),
        _more_compute(case),
        *against("prefill"),
    )
    yield from bound(
        "queue-bound",
        shares["queue"] * (not for_compute),
        Phrase("Requests queue in the engine, though prefill is not shown to be at its ceiling"),
        Phrase(
            "Look at the engine's limits on running requests and KV memory, and at how fast it "
            "loads KV."
        ),
        *against("prefill", "storage reads"),
    )
    if shares["unknown"] >= 0.5:
        yield shares["unknown"] / 2, _unexplained(case, split, shares["unknown"], [*against(*used)])


def _more_compute(case: Case) -> Phrase:
    action = Phrase(
        "Add cards or faster ones, or quantise the model. Faster storage would not help."
    )
    if case.runs[0].server.emulated or case.busy > 0 or case.mean("engine.prefill_time") > 0:
        return action
    doubt = Phrase(
        "A fixed delay in front of the engine would look the same, so first record the cards' use "
        "or the engine's /metrics."
    )
    return sentences(doubt, action)


def _more_storage(case: Case) -> Phrase:
    if case.read_ceiling < (even := case.engines * case.token_bytes / case.pace):
        return Phrase(
            "Recomputing is faster than this storage. Do without it, or find more than "
            "{bandwidth}.",
            bandwidth=show(even, Unit.BANDWIDTH),
        )
    return Phrase("Add drives or paths, or keep KV in FP8 to halve its bytes, before adding cards.")


def _unexplained(case: Case, split: Split, share: float, ceilings: list[str]) -> Finding:
    if case.read_bytes > 0 and not math.isnan(case.read_ceiling) and split.parts["storage"]:
        action = Phrase(
            "The storage can give more than the engine takes. Profile the engine's path for "
            "loading KV: its block size, reads in flight and CPU time."
        )
    elif case.read_bytes > 0:
        action = Phrase(
            "Probe the arm's storage in a gate before this one, and run the trial again."
        )
    else:
        action = Phrase(
            "Record the engine's /metrics and the cards' use, and look at what lies between the "
            "client and the engine."
        )
    took = Phrase(
        "No measured resource accounts for {share} of a mean TTFT of {ttft}.",
        share=percent(share),
        ttft=show(split.ttft, Unit.SECONDS),
    )
    return Finding(
        rule="measure-more",
        title=Phrase("The data cannot tell where most of the time to first token went"),
        evidence=[took, *ceilings, *split.basis],
        action=action,
        gain=Phrase("Unknown until it is measured."),
    )


def idle_cards(case: Case, split: Split) -> Iterator[Ranked]:
    if not (idle := 1 - case.busy) > case.plan.advice.idle:
        return
    # Where a resource explains the idleness, its own finding says more.
    yield (
        min(idle, split.parts["unknown"] / split.ttft),
        Finding(
            rule="idle-cards",
            title=Phrase("The cards sit idle under load"),
            evidence=[
                Phrase(
                    "They were idle for {idle} of the time with requests in flight, and the "
                    "threshold is {most}.",
                    idle=percent(idle),
                    most=percent(case.plan.advice.idle),
                )
            ],
            action=Phrase(
                "Audit I/O before buying cards: see the audit's findings on PCIe, NUMA and the "
                "network, and probe the storage."
            ),
            gain=Phrase(
                "Up to {idle} of the cards' time, which is already paid for.", idle=percent(idle)
            ),
        ),
    )
