"""The measurements that one judgement rests on: a step of a comparison, a soak, or probes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import TypeVar
from weakref import WeakKeyDictionary

from seatrial.evidence.records import Evidence, Probed, Record, Run, Turn
from seatrial.evidence.verdict import Check
from seatrial.judge import (
    costing,
    load_validity,
    readings,
    samples,
    scaling,
    senders,
    storage_validity,
)
from seatrial.judge.samples import Load, Sample, Tally
from seatrial.metrics.cluster import Across
from seatrial.phrase import Phrase
from seatrial.plan.schema import Plan
from seatrial.plan.targets import Source
from seatrial.plan.workloads import Restore, Synthetic

_R = TypeVar("_R", bound=Record)
# So that the verdict and the report read each table of a long soak once between them.
_LOADS: WeakKeyDictionary[Evidence, dict[int, Load]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Series:
    evidence: Evidence
    plan: Plan
    """Without the arms rejected before this."""
    gate: str
    candidate: str | None = None

    def of(self, kind: type[_R]) -> list[_R]:
        def ours(turn: Turn) -> bool:
            return (turn.gate, turn.candidate) == (self.gate, self.candidate)

        return [it for it in self.evidence.of(kind) if ours(getattr(it, "turn"))]  # noqa: B009

    @cached_property
    def runs(self) -> list[Run]:
        return self.of(Run)

    @cached_property
    def _fills(self) -> dict[tuple[Turn, str], Run]:
        return {(run.turn, run.workload): run for run in self.runs if run.phase == "fill"}

    def load(self, run: Run) -> Load:
        loads = _LOADS.setdefault(self.evidence, {})
        if run.number not in loads:
            slo, middle = self.plan.workloads[run.workload].slo, run.at - run.seconds / 2
            table = self.evidence.requests[run.number]
            loads[run.number] = samples.of_requests(table, slo, run.seconds, run.stall, middle)
        return loads[run.number]

    def _with_fill(self, run: Run) -> Load:
        """A restore's metrics cover the wake alone, but a failed fill is still an error."""
        load, fill = self.load(run), self._fills.get((run.turn, run.workload))
        if not fill or run.phase != "measure" or not (lost := self.load(fill).totals["failed"]):
            return load
        totals = load.totals | {"failed": load.totals["failed"] + lost}
        return replace(load, totals=totals, errors=load.errors + self.load(fill).errors)

    def loads(self, source: Source, arm: str) -> list[Load]:
        """One for each round, in order."""
        wanted = (source.phase, source.name, str(source.level), arm)
        runs = (it for it in self.runs if (it.phase, it.workload, it.level, it.turn.arm) == wanted)
        rates = costing.of_arm(self.plan, arm)
        return [
            replace(self._with_fill(run), read=readings.during(self.evidence, run), rates=rates)
            for run in runs
        ]

    def samples(self, source: Source, arm: str) -> list[Sample]:
        if source.scope == "load":
            return list(self.loads(source, arm))
        probes = (it for it in self.of(Probed) if (it.name, it.turn.arm) == (source.name, arm))
        if isinstance(source.catalogue, Across):
            rounds = groupby(probes, lambda it: it.turn.round)
            return [scaling.tally(source.catalogue, list(records)) for _, records in rounds]
        return [Tally(probe.result.values) for probe in probes]

    def checks(self) -> Iterator[Check]:
        """Those that a single run can break for good, so that a trial may stop at the first."""
        for probe in self.of(Probed):
            if probe.result.cold:
                check = storage_validity.probe_was_physical(probe.result.cold)
                if probe.node:
                    check.detail = Phrase("On {nodes}: {text}", nodes=probe.node, text=check.detail)
                yield check
        for run in self.runs:
            yield from self._run_checks(run)

    def kv_checks(self) -> Iterator[Check]:
        """These need the whole series, since the allowance follows from its noise."""
        gaps: dict[str, list[float]] = defaultdict(list)
        contrast: dict[str, list[float]] = defaultdict(list)
        noise: list[float] = []
        restored = {}
        for run in self.runs:
            arm, fill = run.turn.arm, self._fills.get((run.turn, run.workload))
            if run.phase == "fill":
                contrast[arm] += storage_validity.contrasts(run)
            elif fill and self.plan.storage(arm):
                restored[arm] = run
                gaps[arm] += storage_validity.logprob_gaps(fill, run)
            elif fill and arm != self.candidate:  # An arm on trial does not set its own bar.
                noise += storage_validity.logprob_gaps(fill, run)
        for arm, run in restored.items():
            yield storage_validity.restored_right(run, gaps[arm], noise, contrast[arm])

    def _run_checks(self, run: Run) -> Iterator[Check]:
        load, workload = self.load(run), self.plan.workloads[run.workload]
        who = Phrase(
            'Workload "{workload}" on arm "{arm}"', workload=run.workload, arm=run.turn.arm
        )
        if (sent := load.totals["ok"] + load.totals["failed"]) != run.planned or (
            isinstance(workload, Synthetic) and sent < workload.requests
        ):
            detail = Phrase(
                "{who} has {sent:.0f} of {planned} requests.",
                who=who,
                sent=sent,
                planned=run.planned,
            )
            yield Check("Complete", False, detail)
        yield load_validity.token_counts(who, load)
        if isinstance(workload, Restore) or workload.fresh:
            yield load_validity.fresh_prompts(who, load, workload.api)
        if workload.background and run.phase != "fill":
            ok, failed = run.background or [0, 1]
            detail = Phrase(
                "{who} ran beside {ok:,} background requests, and {failed:,} more failed.",
                who=who,
                ok=ok,
                failed=failed,
            )
            yield Check("The background ran", ok > 0 and failed <= ok / 100, detail)
        if isinstance(workload, Restore) and run.phase == "measure" and load.totals["ok"]:
            yield from self._cold_checks(run, load_validity.SHARED_TOKENS[workload.api])

    def _cold_checks(self, run: Run, shared_tokens: int) -> Iterator[Check]:
        if (run.turn, run.workload) not in self._fills:
            detail = Phrase("Run {number} woke what was never filled.", number=run.number)
            yield Check("Complete", False, detail)
        claimed = self.plan.storage(run.turn.arm)
        for storage in claimed:
            if device := run.wake and run.wake.reads.devices.get(storage.path):
                yield storage_validity.placement(run.turn.arm, storage, device)
        yield storage_validity.cold_restore(run, self._with_fill(run), claimed, shared_tokens)
        nodes, fill = self.evidence.environment.nodes, self._fills.get((run.turn, run.workload))
        if claimed and nodes and fill and self.plan.engine and self.plan.engine.on_each_node:
            tables = self.evidence.requests
            yield from senders.each_was_cold(run, tables[run.number], tables[fill.number], nodes)
