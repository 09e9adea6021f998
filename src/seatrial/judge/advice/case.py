"""One workload on one arm, with all that the trial knows of the resources under it."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from seatrial.evidence.records import Run
from seatrial.evidence.storage import Device
from seatrial.evidence.verdict import GateVerdict
from seatrial.judge import criteria, gates, readings, storage_validity
from seatrial.judge.advice import probed
from seatrial.judge.measured import Step
from seatrial.judge.readings import Reading
from seatrial.judge.samples import Load
from seatrial.plan.cluster import select
from seatrial.plan.schema import Plan, SoakGate, Storage
from seatrial.plan.targets import Source

_FABRICS = {"rdma", "tcp", "fc"}
_LEAST_SEEN = 0.5  # Of the runs' time. Advice needs less than a verdict does.


@dataclass(frozen=True)
class Case:
    """What was not measured is NaN."""

    step: Step
    source: Source
    arm: str
    load: Load

    @property
    def plan(self) -> Plan:
        return self.step.series.plan

    @property
    def storage(self) -> list[Storage]:
        return self.plan.storage(self.arm)

    @cached_property
    def runs(self) -> list[Run]:
        wanted = ("measure", self.source.name, str(self.source.level), self.arm)
        runs = self.step.series.runs
        return [it for it in runs if (it.phase, it.workload, it.level, it.turn.arm) == wanted]

    @property
    def servers(self) -> int:
        return readings.servers(self.plan, self.step.series.evidence.environment.nodes)

    @property
    def engines(self) -> int:
        engine = self.plan.engine
        assert engine is not None
        return len(engine.url) * (self.servers if engine.on_each_node else 1)

    def lags(self) -> list[str]:
        """The gate's check of the client, made again: a gate keeps only the first that failed."""
        step, found = self.step, GateVerdict(name="", kind="", verdict=None)
        if step.judged.verdict == "invalid":
            sheet = gates.sheet_for(self.plan, step.gate, step.arms[-1])
            loads = step.series.loads(self.source, self.arm)
            if isinstance(step.gate, SoakGate):
                loads = [it for it in criteria.blocks(loads) if isinstance(it, Load)]
            sheet.kept_up(self.source, loads, self.arm)
            sheet.add_to(found)
        return [it.detail for it in found.checks if not it.holds]

    def at_work(self, request_seconds: float, seconds: float) -> float:
        """How many engines had a request at once. Under a light load that is not all of them."""
        return min(self.engines, request_seconds / seconds)

    @property
    def token_bytes(self) -> float:
        return self.runs[0].server.kv_bytes_per_token or self.plan.kv_bytes_per_token or math.nan

    def of_input(self, total: str) -> float:
        inputs = self.load.totals["input_tokens"]
        return self.load.totals[total] / inputs if inputs else math.nan

    def mean(self, signal: str) -> float:
        return self.load.read.get(signal, Reading()).mean(self.load.seconds, _LEAST_SEEN)

    @property
    def busy(self) -> float:
        """The cards' use while any request was in flight, since between requests idle is right."""
        totals = self.load.totals
        use = self.mean("accelerators.use") * self.load.seconds / totals["active"]
        use *= self.engines / self.at_work(totals["latency"], totals["active"])
        return 1.0 if use > 1 else use

    @cached_property
    def pace(self) -> float:
        """Seconds to compute an input token: the arm's best on these prompts, or its baseline's."""
        series = self.step.series
        for arm in (self.arm, self.step.arms[0]):
            runs = (
                it for it in series.runs if (it.workload, it.turn.arm) == (self.source.name, arm)
            )
            if 0 < (best := min((series.load(it).pace for it in runs), default=0)) < math.inf:
                return best
        return math.nan

    @property
    def restored_bytes(self) -> float:
        cached = self.load.totals["input_tokens"] - self.load.totals["computed_tokens"]
        return cached and cached * self.token_bytes

    @cached_property
    def read_bytes(self) -> float:
        """From the arm's storage. Telemetry counts any reader, so the hits put a bound on it."""
        if not self.storage or not self.restored_bytes:
            return 0.0
        if wakes := [run.wake for run in self.runs if run.wake]:
            shared = any(storage.any_reader for storage in self.storage)
            return sum(storage_validity.physical_bytes(it.reads, any_reader=shared) for it in wakes)
        seen = self.mean("disk.read_bandwidth") * self.load.seconds
        return min(seen, self.restored_bytes) if seen > 0 and self.restored_bytes > 0 else math.nan

    @cached_property
    def read_ceiling(self) -> float:
        """The best that probes read from each of its devices. They must all have been probed."""
        evidence, best = self.step.series.evidence, dict[str, float]()
        assert self.plan.engine is not None
        # In a cluster the reads are those of all the engine's nodes, and so must the ceiling be.
        nodes = set(select(self.plan.engine.nodes, evidence.environment.nodes))
        wanted = r"total\.(.*\.)?read_bandwidth" if nodes else ".*read_bandwidth"
        for storage in self.storage:
            device = self._devices.get(storage.path)
            speeds = [
                (speed, min(probe.devices, default=probe.path))
                for probe in probed.of_kind(evidence, "storage")
                if probe.nodes == nodes
                if (device.id in probe.devices if device else storage in probe.storage)
                for name, speed in probe.values.items()
                if re.fullmatch(wanted, name)
            ]
            if not speeds:
                return math.nan
            speed, which = max(speeds)
            best[which] = speed
        return sum(best.values()) or math.nan

    @property
    def link_ceiling(self) -> float:
        """Of the network, where the storage lies across one."""
        transports = {it.transport for it in self._devices.values()}
        remote = _FABRICS & (transports | {storage.transport for storage in self.storage})
        return self._best("network", "bandwidth") * self.servers if remote else math.nan

    @property
    def copy_ceiling(self) -> float:
        """From host memory into all the cards at once. An emulated engine makes no such copy."""
        each = self._best("accelerator", "host_to_device") * self._best("accelerator", "devices")
        return math.nan if self.runs[0].server.emulated else each * self.servers

    @property
    def _devices(self) -> dict[str, Device]:
        return next((run.wake.reads.devices for run in self.runs if run.wake), {})

    def _best(self, kind: str, name: str) -> float:
        probes = probed.of_kind(self.step.series.evidence, kind)
        return max((probe.values.get(name, 0) for probe in probes), default=0) or math.nan
