"""The measurements that one judgement rests on: a step of a comparison, a soak, or probes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from seatrial.evidence.records import Evidence, Fault, Probed, Run, Turn
from seatrial.evidence.verdict import Check
from seatrial.judge import load_validity, samples, storage_validity
from seatrial.judge.samples import Load, Sample
from seatrial.plan.targets import Source
from seatrial.plan.workloads import Restore


@dataclass(frozen=True)
class Series:
    evidence: Evidence
    gate: str
    candidate: str | None = None

    def _has(self, turn: Turn) -> bool:
        return (turn.gate, turn.candidate) == (self.gate, self.candidate)

    @cached_property
    def runs(self) -> list[Run]:
        return [run for run in self.evidence.of(Run) if self._has(run.turn)]

    @cached_property
    def probes(self) -> list[Probed]:
        return [probe for probe in self.evidence.of(Probed) if self._has(probe.turn)]

    @cached_property
    def faults(self) -> list[Fault]:
        return [fault for fault in self.evidence.of(Fault) if self._has(fault.turn)]

    def load(self, run: Run) -> Load:
        return Load(self.evidence.requests[run.number], run.seconds, run.at - run.seconds / 2)

    def samples(self, source: Source, arm: str) -> list[Sample]:
        """One for each round, in order."""
        if source.scope == "load":
            wanted = ("measure", source.name, source.level, arm)
            return [
                self.load(run)
                for run in self.runs
                if (run.phase, run.workload, run.level, run.turn.arm) == wanted
            ]
        probes = [it for it in self.probes if (it.name, it.turn.arm) == (source.name, arm)]
        return [samples.Tally(probe.result.values) for probe in probes]

    def checks(self) -> Iterator[Check]:
        """Those that a single run can break for good, so that a trial may stop at the first."""
        plan = self.evidence.plan
        for probe in self.probes:
            if probe.result.cold:
                yield storage_validity.probe_was_physical(probe.result.cold)
        fills = {(run.turn, run.workload): run for run in self.runs if run.phase == "fill"}
        restored: dict[str, tuple[Run, list[float]]] = {}
        noise: list[float] = []
        for run in self.runs:
            yield from self._run_checks(run)
            if run.phase == "fill" or not isinstance(plan.workloads[run.workload], Restore):
                continue
            if not (fill := fills.get((run.turn, run.workload))):
                yield Check("Complete", False, f"Run {run.number} woke what was never filled.")
                continue
            gaps = storage_validity.logprob_gaps(fill, run, self.load(run))
            if plan.storage(run.turn.arm):
                restored.setdefault(run.turn.arm, (run, []))[1].extend(gaps)
            elif run.turn.arm != self.candidate:  # An arm on trial does not set its own bar.
                noise += gaps
        for run, gaps in restored.values():
            yield storage_validity.restored_right(run, gaps, noise)

    def _run_checks(self, run: Run) -> Iterator[Check]:
        plan, load = self.evidence.plan, self.load(run)
        workload, filling = plan.workloads[run.workload], run.phase == "fill"
        who = f'Workload "{run.workload}" on arm "{run.turn.arm}"'
        output_tokens = 1 if filling else workload.output_tokens
        yield load_validity.token_counts(who, load, workload.input_tokens, output_tokens)
        if filling or not isinstance(workload, Restore):
            yield load_validity.fresh_prompts(who, load, workload)
        if filling:
            return
        if len(load.requests) != (planned := workload.requests_at(run.level)):
            yield Check("Complete", False, f"{who} has {len(load.requests)} of {planned} requests.")
        if isinstance(workload, Restore):
            claimed = plan.storage(run.turn.arm)
            for storage in claimed:
                if run.reads:
                    device = run.reads.devices[storage.path]
                    yield storage_validity.placement(run.turn.arm, storage, device)
            shared = load_validity.SHARED_TOKENS[workload.api]
            yield storage_validity.cold_restore(run, load, claimed, shared)
