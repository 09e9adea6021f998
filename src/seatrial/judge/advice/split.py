"""Where the time to first token went.

While any request awaits its first token, each resource is busy for some share of the time: the
work that it did, over the most that it was measured to do. Requests wait on it for that share.
"""

import math
from collections.abc import Iterator

from seatrial.evidence.advice import Ceiling, Part, Split
from seatrial.judge.advice.case import Case
from seatrial.phrase import Phrase
from seatrial.units import Unit, show

_BEATEN = 1.5  # A workload that outruns a probe by this much shows that it found no ceiling.


def of(case: Case) -> Split:
    totals, basis = case.load.totals, list[str]()
    ttft, waiting = totals["ttft"] / totals["ok"], totals["waiting"]
    client = min(totals["ttft_lag"] / totals["ok"], ttft)
    ceilings = {part: it for part, it in _ceilings(case, waiting) if it.used > 0 and it.most > 0}

    def busy(part: str) -> float:
        it = ceilings.get(part)
        return min(it.used / it.most, 1) if it and it.used < _BEATEN * it.most else 0.0

    served = ttft - client
    storage, transfer = served * busy("storage"), served * busy("copy")
    if busy("network") >= 0.9:  # The storage probe crossed that link too, and found its limit.
        storage, transfer = 0.0, transfer + served * busy("network")
    own = totals["computed_tokens"] * case.pace / totals["ok"] if busy("compute") else 0.0
    compute, queue = _as_the_engine_says(case)
    if math.isnan(queue):
        prefills = served * _prefilling(case, busy("compute"))
        compute = min(prefills, own)
        queue = prefills - compute
        basis += _estimated(case, beaten="compute" in ceilings and not own)
    else:
        # vLLM counts a request as queued while its KV loads.
        queue = max(queue - storage - transfer, 0)
        basis.append(Phrase("Queueing is the engine's own count, less any time spent loading KV."))
        compute = own if math.isnan(compute) else compute
    basis += _of_storage(case, ceilings.get("storage"))

    parts: dict[Part, float] = {
        "queue": queue,
        "storage": storage,
        "transfer": transfer,
        "compute": compute,
    }
    if (known := sum(parts.values())) > served:  # Reads overlap compute.
        parts = {part: seconds * served / known for part, seconds in parts.items()}
    if totals["failed"]:
        basis.append(Phrase("{count:,.0f} failed requests are left out.", count=totals["failed"]))
    return Split(
        gate=case.step.series.gate,
        arm=case.arm,
        workload=case.source.label(),
        ttft=ttft,
        parts={"client": client, **parts, "unknown": max(served - known, 0.0)},
        basis=basis,
        ceilings=[it for part, it in ceilings.items() if busy(part)],
    )


def _ceilings(case: Case, waiting: float) -> Iterator[tuple[str, Ceiling]]:
    read, restored = case.read_bytes / waiting, case.restored_bytes / waiting
    computed = case.load.totals["computed_tokens"] / waiting
    fastest = case.at_work(case.load.totals["ttft"], waiting) / case.pace
    yield "storage", Ceiling(Phrase("storage reads"), read, case.read_ceiling, Unit.BANDWIDTH)
    yield "network", Ceiling(Phrase("the network"), read, case.link_ceiling, Unit.BANDWIDTH)
    yield (
        "copy",
        Ceiling(Phrase("copies to the cards"), restored, case.copy_ceiling, Unit.BANDWIDTH),
    )
    yield "compute", Ceiling(Phrase("prefill"), computed, fastest, Unit.TOKEN_RATE)


def _prefilling(case: Case, share: float) -> float:
    """The share of the wait in which prefills ran. Idle cards were running none."""
    by_cards = case.busy * case.load.totals["active"] / case.load.totals["waiting"]
    return by_cards if by_cards < share else share


def _as_the_engine_says(case: Case) -> tuple[float, float]:
    """Mean prefill and queueing, if the requests that it timed are about those that were sent."""
    timed = case.mean("engine.timed")
    if not 0.5 <= timed * case.load.seconds / case.load.totals["ok"] <= 1.5:
        return math.nan, math.nan
    return case.mean("engine.prefill_time") / timed, case.mean("engine.queue_time") / timed


def _estimated(case: Case, *, beaten: bool) -> Iterator[Phrase]:
    if math.isnan(case.load.totals["computed_tokens"]):
        yield Phrase("The server does not count cached tokens, so compute cannot be told apart.")
    elif math.isnan(case.pace):
        yield Phrase("No prompt was streamed and computed whole, so compute cannot be told apart.")
    elif beaten:
        yield Phrase(
            "Prompts were computed far faster together than the quickest was alone, so that was no "
            "ceiling, and compute cannot be told apart."
        )
    else:
        yield Phrase(
            "Compute is estimated from the quickest uncached prefill, at {rate}. "
            "Queue is the wait for other requests' prefills.",
            rate=show(1 / case.pace, Unit.TOKEN_RATE),
        )
    if not case.runs[0].server.emulated:
        yield Phrase(
            "For the engine's own count of queueing, name its /metrics in "
            '"telemetry.prometheus", and make each run last 10 s or more.'
        )


def _of_storage(case: Case, ceiling: Ceiling | None) -> Iterator[Phrase]:
    if ceiling and ceiling.used < _BEATEN * ceiling.most:
        yield Phrase("Storage is the bytes that were read, at the bandwidth that a probe measured.")
    elif ceiling:
        yield Phrase("The workload read faster than the storage probe. Probe with more in flight.")
    elif math.isnan(case.read_bytes):
        yield Phrase(
            'Reads from storage were not counted. A workload of kind "restore" counts them.'
        )
    elif case.read_bytes:
        yield Phrase(
            "To tell the storage's part, add a storage probe of {paths}, wherever the engine runs.",
            paths=", ".join(storage.path for storage in case.storage),
        )
    if (
        case.restored_bytes > 0
        and math.isnan(case.copy_ceiling)
        and not case.runs[0].server.emulated
    ):
        yield Phrase("To tell the part of copies to the cards, add an accelerator probe.")
