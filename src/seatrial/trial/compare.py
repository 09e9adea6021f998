"""Judges runs that were made earlier or elsewhere, on their statistics alone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from seatrial.errors import BadInput, suggestion
from seatrial.evidence import rundir
from seatrial.evidence.records import Fault, Probed, Run
from seatrial.evidence.requests import column, succeeded
from seatrial.evidence.verdict import EMULATED, STATISTICS_ONLY, GateVerdict, TrialVerdict, worst
from seatrial.judge import comparison, samples, trial
from seatrial.judge.samples import Sample, Tally
from seatrial.judge.sheet import Sheet
from seatrial.measure import results
from seatrial.measure.results import ImportedRun
from seatrial.metrics import LOAD
from seatrial.phrase import Phrase
from seatrial.plan.targets import ANY, Source
from seatrial.trial import verify

_SAME_WORK = 0.1
_UNCHECKED = Phrase(
    "Not checked: that caches were cold, the claimed storage was read, restored KV was right, the "
    "client kept up, the arms did equal work and took turns, and no run was left out."
)


def compare(given: list[str], require: list[str], arms: list[str]) -> TrialVerdict:
    """`given` are paths, each perhaps after its arm's name and "="."""
    runs = _named_runs(given)
    known = list(dict.fromkeys(run.arm or "" for run in runs))
    for arm in arms:
        if arm not in known:
            raise BadInput(f'--arms: no run is of arm "{arm}". {suggestion(arm, known)}')
    if len(arms := list(dict.fromkeys(arms)) or known) < 2:
        raise BadInput(
            f'Every run is of arm "{arms[0]}", and a comparison needs two. Write ARM=FILE.'
        )

    runs = [run for run in runs if run.arm in arms]
    grouped: dict[tuple[Source, str], list[Sample]] = defaultdict(list)
    for workload in dict.fromkeys(run.workload for run in runs):
        alike = [run for run in runs if run.workload == workload]
        levels = {run.level for run in alike} - {None}
        for run in alike:
            level = run.level if len(levels) > 1 else next(iter(levels), None)
            source = Source("load", ANY, workload, level, len(levels) > 1)
            grouped[source, run.arm or ""].append(_sample(run))
            _require_equal_work(
                run, next(it for it in alike if len(levels) < 2 or it.level == level)
            )
    for key, found in grouped.items():
        if any(isinstance(sample, Tally) for sample in found):
            grouped[key] = [
                it if isinstance(it, Tally) else Tally(samples.summary(it)) for it in found
            ]
        if len({math.isnan(samples.value(LOAD["error_rate"], it)) for it in found}) > 1:
            raise BadInput(f'Some runs of "{key[1]}" give their failures, and some do not.')

    gate = GateVerdict(
        name=Phrase("Comparison"), kind="compare", verdict=None, caveats=[_UNCHECKED]
    )
    sources, verdicts = list(dict.fromkeys(source for source, _ in grouped)), []
    for baseline, candidate in pairwise(arms):
        sheet = Sheet(sources, require, [])
        comparison.of_runs(sheet, lambda source, arm: grouped[source, arm], baseline, candidate)
        comparison.add_totals(sheet.results, gate.results)
        sheet.add_to(gate)
        verdicts.append(sheet.verdict())
        if verdicts[-1] != "pass":
            break
    gate.verdict = worst(verdicts)
    return TrialVerdict(
        name=Phrase('"{arm}" against "{baseline}"', arm=candidate, baseline=baseline),
        verdict=gate.verdict,
        rules=trial.RULES,
        labels=[STATISTICS_ONLY] + [EMULATED] * any(run.emulated for run in runs),
        metrics=gate.metrics,
        gates=[gate],
    )


def named_files(given: list[str]) -> list[tuple[str, Path]]:
    named = [("", it) if Path(it).exists() else it.partition("=")[::2] for it in given]
    return [(arm, Path(path)) if path else ("", Path(arm)) for arm, path in named]


def _named_runs(given: list[str]) -> list[ImportedRun]:
    files = named_files(given)
    if len({(arm, path.resolve()) for arm, path in files}) < len(files):
        raise BadInput("A file is given twice, and would count as two runs with no noise.")
    runs, paths = [], {path for _, path in files}
    for arm, path in files:
        if (
            path.with_name(path.name.replace("_aiperf.json", ".jsonl")) in paths - {path}
        ) and not arm:
            continue  # AIPerf's summary of the records beside it, and not a second run.
        whole = len(files) == 1
        for run in _of_trial(path, whole) if path.is_dir() else results.read(path):
            # With no name to go by, two files are two arms, and more are grouped by folder.
            run.arm = arm or run.arm or str(path if len(files) <= 2 else path.parent)
            runs.append(run)
    return runs


def _of_trial(path: Path, whole: bool) -> Iterator[ImportedRun]:
    """A trial's first comparison: both arms if it stands alone, and otherwise the one on trial."""
    checked = verify.verify(path)
    if not checked.verdict:
        raise BadInput(f"{path} does not verify: {checked.faults[0]}")
    gate = next((it for it in checked.verdict.gates if it.kind == "compare"), None)
    if not gate or gate.verdict in (None, "invalid"):
        raise BadInput(f"{path} holds no comparison that was measured soundly.")
    evidence = rundir.load(path)
    every: list[Run | Probed] = [*evidence.of(Run), *evidence.of(Probed)]
    for fault in evidence.of(Fault):
        if fault.turn.gate == gate.name:
            raise BadInput(f"{path} failed on a fault, whatever its figures: {fault.detail}")
    if gate.nodes.failing or any(
        isinstance(it, Probed) and it.node and it.turn.gate == gate.name for it in every
    ):
        raise BadInput(f"{path} must be judged node by node. Read its own verdict.")
    records = [it for it in every if it.turn.gate == gate.name]
    for record in records:
        turn = record.turn
        if turn.candidate != records[-1].turn.candidate or not (
            whole or turn.arm == turn.candidate
        ):
            continue
        arm = turn.arm if whole else None
        if isinstance(record, Probed):
            yield ImportedRun(record.result.values, arm=arm, workload=record.name)
        elif record.phase == "measure":
            [level] = [
                it
                for it in evidence.plan.workloads[record.workload].levels
                if str(it) == record.level
            ]
            table = evidence.requests[record.number]
            yield ImportedRun(
                {}, table, record.seconds, arm, record.workload, level, record.server.emulated
            )


def _require_equal_work(run: ImportedRun, first: ImportedRun) -> None:
    ours, theirs = _mean_tokens(run), _mean_tokens(first)
    if ours and theirs and not np.allclose(ours, theirs, rtol=_SAME_WORK):
        one, other = ("{:,.0f} tokens in and {:,.0f} out".format(*it) for it in (theirs, ours))
        raise BadInput(
            f'"{first.arm}" averaged {one}, and "{run.arm}" {other}. That is unequal work.'
        )


def _mean_tokens(run: ImportedRun) -> tuple[float, ...] | None:
    if run.requests is None:
        return run.tokens
    done = run.requests.filter(succeeded(run.requests))
    means = [column(done, name).mean() for name in ("input_tokens", "output_tokens") if len(done)]
    return tuple(means) if np.isfinite(means).all() else None


def _sample(run: ImportedRun) -> Sample:
    if run.requests is not None:
        return samples.of_requests(run.requests, seconds=run.seconds, stall=math.nan)
    values = dict(run.values)
    if negative := [name for name, value in values.items() if value < 0]:
        raise BadInput(f'A run of "{run.arm}" has a {negative[0]} below zero.')
    if values.get("requests.failed") and not {"requests.ok", "error_rate"} & values.keys():
        raise BadInput(
            f'A run of "{run.arm}" has failures. Give "requests.ok" too, for their share.'
        )
    if values.get("requests.ok") == 0:
        values["error_rate"] = 1
    if sent := values.get("requests.ok", math.nan) + values.get("requests.failed", math.nan):
        values.setdefault("error_rate", values.get("requests.failed", math.nan) / sent)
    # Other tools leave failures out of their percentiles, where we count them as never arriving.
    for name in run.values:
        metric = LOAD.find(name)
        if metric and metric.timing and values.get("error_rate", 0) > 1 - (metric.quantile or 1):
            values[name] = math.inf
    return Tally(values)
