"""One measurement with no plan around it, held to the same checks of validity."""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from seatrial import metrics
from seatrial.errors import BadInput
from seatrial.evidence.verdict import Check
from seatrial.judge import load_validity, samples, storage_validity
from seatrial.judge.trial import EMULATED
from seatrial.measure import probes
from seatrial.measure.load import endpoint, prompts, workloads
from seatrial.measure.load.endpoint import Endpoint
from seatrial.plan.probe import PathProbe, Probe
from seatrial.plan.workloads import Synthetic
from seatrial.trial.context import Progress

_LAG_MATTERS_TO = ["ttft.p50", "ttft.p99", "tpot.p50", "latency.p99"]


@dataclass(frozen=True)
class Reading:
    catalogue: metrics.Catalogue
    metrics: dict[str, float]
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    errors: dict[str, int] = field(default_factory=dict)
    """How many requests failed for each cause."""


def probe(settings: Probe) -> Reading:
    path = settings.path if isinstance(settings, PathProbe) else None
    result = probes.run(settings, probes.Place(path=Path(path or "").expanduser()))
    checks = [storage_validity.probe_was_physical(result.cold)] if result.cold else []
    backing = result.cold.reads.devices.values() if result.cold else []
    where = "".join(f", on {device.filesystem} on {device.source}" for device in backing)
    notes = [f"Measured by {result.tool}{where}.", *result.notes]
    return Reading(settings.catalogue(), result.values, checks, notes)


def load(
    url: str, model: str, tokenizer: str | None, workload: Synthetic, progress: Progress
) -> Reading:
    where = Endpoint.of(url)
    server = endpoint.describe(where, model)
    try:
        vocabulary = prompts.vocabulary(tokenizer or (prompts.WORDS if server.emulated else model))
    except BadInput as error:
        way_out = f"Give --tokenizer a folder or hub id, or {prompts.WORDS} to do without."
        raise BadInput(f"{error}\n{way_out}") from error
    audience, level = workloads.Audience([where], model, vocabulary, progress), workload.levels[0]
    ran = workloads.synthetic(audience, workload, level, [secrets.randbits(53)])
    sample = samples.Load(ran.requests, ran.seconds)
    judged = [metrics.LOAD[name] for name in _LAG_MATTERS_TO]
    work = load_validity.token_counts(
        "The run", sample, workload.input_tokens, workload.output_tokens
    )
    return Reading(
        metrics.LOAD,
        samples.summary(sample),
        [
            load_validity.client_kept_up(
                "The client", [sample], min(level, workload.requests), judged
            )
        ],
        notes=[] if work.holds else [work.detail],  # With no other arm, unequal work misleads none.
        labels=[EMULATED] if server.emulated else [],
        errors=Counter(ran.requests["error"].drop_null().to_pylist()),
    )
