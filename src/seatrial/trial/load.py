"""Load with no plan around it, held to the same checks of validity."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from seatrial.errors import BadInput
from seatrial.evidence import requests
from seatrial.evidence.verdict import EMULATED
from seatrial.judge import load_validity, samples, sweep
from seatrial.judge.samples import Load
from seatrial.measure.load import crew, endpoint, prompts, script
from seatrial.measure.load.calls import Audience
from seatrial.measure.load.endpoint import Endpoint
from seatrial.measure.load.workloads import Job
from seatrial.metrics import CURVE, LOAD
from seatrial.plan.workloads import Level, Synthetic, Trace
from seatrial.trial.single import Reading

_LAG_MATTERS_TO = [LOAD[name] for name in ["ttft.p50", "ttft.p99", "tpot.p50", "latency.p99"]]
_PARTS_AT_ONCE = 16
_PROGRESS_EVERY = 2.0


def run(
    endpoints: list[Endpoint],
    model: str,
    tokenizer: str | None,
    workload: Synthetic | Trace,
    progress: Callable[[str], None],
    *,
    search: bool = False,
) -> Reading:
    """With `search`, goes on from the workload's level until the curve's shape is known."""
    if search and workload.levels[0].kind == "x":
        raise BadInput("--sweep needs a --concurrency or a --rate to start from.")
    emulated = any([endpoint.describe(each, model).emulated for each in endpoints])  # noqa: C419
    try:
        vocabulary = prompts.vocabulary(tokenizer or (prompts.WORDS if emulated else model))
    except BadInput as error:
        way_out = f"Give --tokenizer a folder or hub id, or {prompts.WORDS} to do without."
        raise BadInput(f"{error}\n{way_out}") from error
    audience = Audience(endpoints, model, vocabulary)
    script.context_needed(workload, audience.folder)

    curve: dict[Level, Load] = {}
    levels = list(workload.levels)
    for level in levels:
        salt = secrets.randbits(64) if workload.fresh else workload.seed
        curve[level] = _measure(Job(audience, workload, level, salt), progress)
        if not curve[level].totals["ok"] and any("ignore_eos" in it for it in curve[level].errors):
            progress("The server refuses ignore_eos. Trying without, so answers may end early.")
            workload = workload.model_copy(update={"body": workload.body | {"ignore_eos": None}})
            curve[level] = _measure(Job(audience, workload, level, salt), progress)
        more = search and level == levels[-1] and sweep.next_level(curve, bool(workload.slo))
        if more and (more.concurrency or 0) <= curve[level].totals["ok"]:
            levels.append(more)

    whole = samples.merge(list(curve.values()))
    work = load_validity.token_counts("The run", whole)
    return Reading(
        CURVE,
        _metrics(curve),
        [
            load_validity.client_kept_up(f"At {it} the client", [curve[it]], it, _LAG_MATTERS_TO)
            for it in curve
        ],
        notes=[] if work.holds else [work.detail],  # With no other arm, unequal work misleads none.
        labels=[EMULATED] * emulated,
        errors=whole.errors,
    )


def _measure(job: Job, progress: Callable[[str], None]) -> Load:
    """Requests are folded in as they finish, so memory does not grow with their number."""
    parts, reported = [samples.of_requests(requests.table([]), job.workload.slo)], time.monotonic()

    def sink(table: pa.Table, _: float) -> bool:
        nonlocal reported
        parts.append(samples.of_requests(table, job.workload.slo))
        if len(parts) == _PARTS_AT_ONCE:
            parts[:] = [samples.merge(parts)]
        if time.monotonic() - reported > _PROGRESS_EVERY:
            reported = time.monotonic()
            done = sum(part.totals["ok"] + part.totals["failed"] for part in parts)
            progress(f"{job.level}: {done:,.0f} requests done")
        return False

    outcome = crew.run(job, sink)
    return replace(samples.merge(parts), seconds=outcome.seconds, stall=outcome.stall)


def _metrics(curve: dict[Level, Load]) -> dict[str, float]:
    if len(curve) == 1:
        return samples.summary(curve[max(curve)])
    found = {
        f"{level}.{name}": it
        for level in sorted(curve)
        for name, it in samples.summary(curve[level]).items()
    }
    marks = {"knee": sweep.knee(curve), "highest_within_slo": sweep.highest_within_slo(curve)}
    found |= {name: level.value for name, level in marks.items() if level}
    return found | {"requests.ok": sum(load.totals["ok"] for load in curve.values())}
