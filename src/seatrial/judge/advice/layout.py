"""Which layout of storage fits: by reuse, capacity, sharing, and the bandwidth that pays."""

import math
from collections.abc import Sequence

from seatrial.evidence.advice import Layout
from seatrial.judge.advice import cache
from seatrial.judge.advice.bottlenecks import percent
from seatrial.judge.advice.case import Case
from seatrial.phrase import Phrase
from seatrial.plan.workloads import Restore
from seatrial.units import Unit, show

_WORTH_IT = 2  # Times the bandwidth at which restoring only equals recomputing.


def choose(cases: Sequence[Case]) -> Layout:
    limits = cases[0].plan.advice
    if not (reused := [it for it in cases if not cache.reuse(it) < limits.least_reuse]):
        most = percent(max(map(cache.reuse, cases)))
        return Layout(
            kind="none",
            title=Phrase("No KV storage: these workloads have too little reuse"),
            evidence=[
                Phrase(
                    "In the workload with the most, {share} of input tokens come back.", share=most
                )
            ],
        )
    if any(math.isnan(cache.working_set(it)) for it in reused):
        return Layout(
            kind="unknown",
            title=Phrase("The data cannot tell which layout fits"),
            evidence=[
                Phrase('The size of the KV is unknown. Set "kv_bytes_per_token" in the plan.')
            ],
        )
    size = sum({it.source.name: cache.working_set(it) for it in reused}.values())
    servers = reused[0].servers
    fits, shared = size <= servers * limits.local_capacity, servers > 1
    evidence: list[str] = [
        Phrase(
            "These workloads keep {size} of KV, and a server is taken to hold {room} of NVMe. "
            "Real traffic may keep far more: size it from a trace with `seatrial size`.",
            size=show(size, Unit.BYTES),
            room=show(limits.local_capacity, Unit.BYTES),
        ),
        Phrase("{count} servers answer, and one may need what another stored.", count=servers)
        if shared
        else Phrase("One server answers, so nothing need be shared."),
    ]
    evens = [it.engines / servers * it.token_bytes / it.pace for it in reused]
    if known := all(even > 0 for even in evens):
        evidence.append(
            Phrase(
                "Restoring beats recomputing above {even} a server, and object storage is taken "
                "to give {object}.",
                even=show(max(evens), Unit.BANDWIDTH),
                object=show(limits.object_bandwidth, Unit.BANDWIDTH),
            )
        )
    if fits and not shared:
        return Layout(kind="local", title=Phrase("Local NVMe fits"), evidence=evidence)
    if known and _WORTH_IT * max(evens) <= limits.object_bandwidth:
        return Layout(
            kind="object", title=Phrase("Object storage is fast enough"), evidence=evidence
        )
    if shared and any(map(_moves, reused)):
        evidence.append(
            Phrase("Conversations wake on another engine, where a local copy is no use.")
        )
        return Layout(kind="fabric", title=Phrase("An NVMe-oF array fits"), evidence=evidence)
    title = Phrase("Both fit: local NVMe for what comes back soon, and NVMe-oF behind it")
    return Layout(kind="both", title=title, evidence=evidence)


def _moves(case: Case) -> bool:
    workload = case.plan.workloads[case.source.name]
    return isinstance(workload, Restore) and (
        workload.migrate or workload.fill_on != workload.wake_on
    )
