"""Judges runs that were made earlier or elsewhere, on their statistics alone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from seatrial.errors import BadInput, suggestion
from seatrial.evidence import rundir
from seatrial.evidence.records import Probed, Run
from seatrial.evidence.verdict import EMULATED, STATISTICS_ONLY, GateVerdict, TrialVerdict, worst
from seatrial.judge import comparison, samples, trial
from seatrial.judge.samples import Sample, Tally
from seatrial.judge.sheet import Sheet
from seatrial.measure import results
from seatrial.measure.results import ImportedRun
from seatrial.metrics import LOAD
from seatrial.plan.targets import ANY, Source
from seatrial.trial import verify

_UNCHECKED = (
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

    grouped: dict[tuple[Source, str], list[Sample]] = defaultdict(list)
    for run in runs:
        many = len({each.level for each in runs if each.workload == run.workload}) > 1
        grouped[Source("load", ANY, run.workload, run.level, many), run.arm or ""].append(
            _sample(run)
        )
    for key, found in grouped.items():
        if any(isinstance(sample, Tally) for sample in found):
            grouped[key] = [
                it if isinstance(it, Tally) else Tally(samples.summary(it)) for it in found
            ]

    gate = GateVerdict(name="Comparison", kind="compare", verdict=None, caveats=[_UNCHECKED])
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
        name=f'"{candidate}" against "{baseline}"',
        verdict=gate.verdict,
        rules=trial.RULES,
        labels=[STATISTICS_ONLY] + [EMULATED] * any(run.emulated for run in runs),
        metrics=gate.metrics,
        gates=[gate],
    )


def _named_runs(given: list[str]) -> list[ImportedRun]:
    named = [("", it) if Path(it).exists() else it.partition("=")[::2] for it in given]
    files = [(arm, Path(path)) if path else ("", Path(arm)) for arm, path in named]
    if len({(arm, path.resolve()) for arm, path in files}) < len(files):
        raise BadInput("A file is given twice, and would count as two runs with no noise.")
    runs = []
    for arm, path in files:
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


def _sample(run: ImportedRun) -> Sample:
    if run.requests is not None:
        return samples.of_requests(run.requests, seconds=run.seconds, stall=math.nan)
    values = dict(run.values)
    if sent := values.get("requests.ok", math.nan) + values.get("requests.failed", math.nan):
        values.setdefault("error_rate", values.get("requests.failed", math.nan) / sent)
    # Other tools leave failures out of their percentiles, where we count them as never arriving.
    for name in run.values:
        metric = LOAD.find(name)
        if metric and metric.timing and values.get("error_rate", 0) > 1 - (metric.quantile or 1):
            values[name] = math.inf
    return Tally(values)
