"""One round of a workload on the rig, into the evidence."""

import time
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from seatrial.evidence import requests
from seatrial.evidence.records import Phase, Run, Turn, Wake
from seatrial.evidence.storage import Reads
from seatrial.evidence.verdict import EMULATED
from seatrial.judge import samples
from seatrial.judge.storage_validity import physical_bytes
from seatrial.measure import devices
from seatrial.measure.load.workloads import Job
from seatrial.metrics import LOAD
from seatrial.plan.workloads import Level, Restore
from seatrial.trial import senders
from seatrial.trial.rig import Rig
from seatrial.trial.watch import Watch
from seatrial.units import Unit, show

GAPS_KEPT_IN_A_PAIR, GAPS_KEPT_IN_A_CYCLE = 100_000, 4096
_IDLE_SECONDS = 0.25
_PROGRESS_EVERY = 10.0


class Round:
    def __init__(self, rig: Rig, watch: Watch, turn: Turn, name: str) -> None:
        self._rig, self._watch, self._turn, self._name = rig, watch, turn, name
        self._context = rig.context
        self._workload = rig.context.plan.workloads[name]
        self._storage = rig.context.plan.storage(turn.arm)
        self._paths = [storage.path for storage in self._storage]
        self._runs: list[Run] = []

    def run(self) -> list[Run]:
        """The workload once at each of its levels."""
        workload = self._workload
        if not isinstance(workload, Restore):
            for level in workload.levels:
                self._send(self._job(self._name, level, str(level)), "measure")
            return self._runs
        # Gently, so that the engine saves every conversation.
        fill = replace(
            self._job(self._name, min(workload.levels), url=workload.fill_on), phase="fill"
        )
        self._send(fill, "fill")
        for level in workload.levels:
            wake = self._job(self._name, level, url=workload.wake_on)
            self._send(wake, "measure", self._make_cold())
            if workload.warm:
                self._send(wake, "warm")
        return self._runs

    def _job(self, name: str, level: Level, variant: str = "", url: str | None = None) -> Job:
        workload, turn, audience = (
            self._context.plan.workloads[name],
            self._turn,
            self._rig.audience,
        )
        if url:
            which = self._rig.engine.settings.url.index(url)
            audience = replace(audience, endpoints=[audience.endpoints[which]])
        fresh = isinstance(workload, Restore) or workload.fresh
        salt = (
            self._context.environment.seed,
            name,
            *([turn, self._name, variant] if fresh else []),
        )
        # Pairs differ, to sample the workload. A soak's cycles are alike, so that drift shows.
        round = turn.round if turn.candidate and fresh else 0
        return Job(audience, workload, level, xxh3_64_intdigest(repr(salt).encode()), round)

    def _make_cold(self) -> Wake | None:
        rig, paths = self._rig, self._paths
        rig.empty_caches(self._turn.arm)
        if not paths:
            return None
        stored = sum(rig.chill(storage.path, storage.device_cache) for storage in self._storage)
        before = rig.count_reads(paths)
        wake = Wake(devices.total(before), stored)
        if wake.reads.by_engine is None or any(storage.any_reader for storage in self._storage):
            time.sleep(_IDLE_SECONDS)
            idle = devices.total(rig.reads_since(before, paths))
            wake.idle_rate = sum(idle.by_device.values()) / _IDLE_SECONDS
        return wake

    def _count(self, wake: Wake, reads: dict[str, Reads]) -> None:
        anyone = any(storage.any_reader for storage in self._storage)
        wake.reads = devices.total(reads)
        wake.by_node = {n: physical_bytes(it, any_reader=anyone) for n, it in reads.items() if n}

    def _send(self, job: Job, phase: Phase, wake: Wake | None = None) -> None:
        parts, reported, neighbour = [requests.table([])], time.monotonic(), None

        def sink(table: pa.Table, stalled: float) -> bool:
            nonlocal reported
            parts.append(table)
            if time.monotonic() - reported > _PROGRESS_EVERY:
                reported = time.monotonic()
                self._context.progress(f"    {sum(map(len, parts)):,} requests done")
            return self._watch.look(self._turn, table, stalled)

        nodes = self._rig.engine.senders
        with ExitStack() as stack:
            if (name := self._workload.background) and phase != "fill":
                level = self._context.plan.workloads[name].levels[0]
                neighbour = stack.enter_context(
                    senders.background(nodes, self._job(name, level, f"{job.level}{phase}"))
                )
            clock_error = self._context.clocks.set()
            before = self._rig.count_reads(self._paths) if wake else {}
            outcome = senders.run(self._context, nodes, job, sink)
            ended = self._context.clocks.now()
            if wake:
                self._count(wake, self._rig.reads_since(before, self._paths))
        run = Run(
            turn=self._turn,
            workload=self._name,
            level=str(job.level),
            phase=phase,
            number=next(self._rig.numbers),
            planned=outcome.planned,
            seconds=outcome.seconds,
            ended=ended,
            stall=outcome.stall,
            client_cpu_seconds=outcome.cpu_seconds,
            clock_error=clock_error,
            server=self._rig.server,
            first_logprobs=outcome.first_logprobs,
            wake=wake,
            background=neighbour,
        )
        kept = GAPS_KEPT_IN_A_PAIR if self._turn.candidate else GAPS_KEPT_IN_A_CYCLE
        table = requests.thinned(pa.concat_tables(parts).sort_by("sent"), kept)
        self._context.rundir.record_run(run, table)
        self._runs.append(run)
        self._watch.after_run(self._turn)
        if phase == "measure":
            ttft = show(samples.value(LOAD["ttft.p50"], samples.of_requests(table)), Unit.SECONDS)
            label = f" ({EMULATED})" if run.server.emulated else ""
            where = f'round {self._turn.round + 1}, {self._name}.{run.level} on "{self._turn.arm}"'
            self._context.progress(f"  {where}: ttft.p50 {ttft}{label}")
