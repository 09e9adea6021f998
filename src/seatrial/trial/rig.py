"""The platform under test: put on an arm, then loaded or probed."""

from itertools import count
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from seatrial import metrics
from seatrial.errors import BadInput, explain
from seatrial.evidence.records import Fault, Probed, Run, Server, Turn
from seatrial.evidence.storage import Reads
from seatrial.judge import samples
from seatrial.judge.trial import EMULATED
from seatrial.measure import cold, devices, probes, scratch
from seatrial.measure.load import endpoint, workloads
from seatrial.plan.probe import PathProbe, Probe
from seatrial.plan.workloads import Restore, Synthetic
from seatrial.trial import preflight
from seatrial.trial.changes import Changes
from seatrial.trial.context import Context
from seatrial.trial.engine import Engine
from seatrial.units import Unit, show


class EngineDied(Exception):
    """Already in the journal, where it decides the gate."""


class Rig:
    def __init__(self, context: Context, model: preflight.Model | None) -> None:
        self.context = context
        self._plan, self._node, self._model = context.plan, context.node, model
        self._changes = Changes(context)
        self._engine = Engine(context, self._plan.engine) if self._plan.engine and model else None
        self._serving: str | None = None  # The arm that the engine is up on.
        self._server = Server()
        self._can_reset = False
        self._seeds, self._numbers = count(), count(1)

    def switch(self, arm: str, *, serve: bool) -> None:
        """Stop the engine, revert or apply, start, warm up."""
        if serve and self._serving == arm:
            return
        self._stop_engine()
        self._changes.move_to(arm)
        if serve:
            self._start_engine(arm)

    def restore(self, *, keep: bool = False) -> list[str]:
        """Leaves the machine as it was found, and returns what went wrong."""
        failures = []
        try:
            self._stop_engine()
        except (BadInput, OSError) as error:
            failures.append(f"The engine may still be running. {explain(error)}")
        return failures if keep else failures + self._changes.revert_all()

    def probe(self, turn: Turn, name: str, probe: Probe) -> None:
        place = self._place(probe, turn.arm)
        result = self._node.call(probes.run, probe, place)
        self.context.rundir.record(Probed(turn, name, result, place.device_cache))
        for metric in probe.catalogue().usual[:1]:
            value = show(result.values.get(metric.name), metric.unit)
            self.context.progress(f'  {name}.{metric.name} on "{turn.arm}": {value}')

    def _place(self, probe: Probe, arm: str) -> probes.Place:
        folder, env = self.context.folder, self._plan.env(arm)
        if not isinstance(probe, PathProbe):
            return probes.Place(folder, env=env)
        path = self.context.path(self._plan.probe_path(probe, arm))
        caches = [
            storage.device_cache
            for storage in self._plan.storage(arm)
            if storage.device_cache and _overlap(path, self.context.path(storage.path))
        ]
        if not probe.path:  # The engine may not yet have made its folder.
            path = self._node.call(devices.nearest_folder, path)
        return probes.Place(folder, path, max(caches, default=None), env)

    def load(self, turn: Turn, name: str) -> None:
        """One run of a workload at each of its levels."""
        workload, call = self._plan.workloads[name], self._node.call
        if isinstance(workload, Synthetic):
            for level in workload.levels:
                load = call(workloads.synthetic, self._audience(), workload, level, self._seed())
                self._record(turn, name, level, "measure", load)
            return
        seed = self._seed()
        filled = call(workloads.fill, self._audience(), workload, seed)
        self._record(turn, name, min(workload.levels), "fill", filled)
        for level in workload.levels:
            self._make_cold(turn.arm)
            before = self._count_reads(turn.arm)
            load = call(workloads.wake, self._audience(), workload, level, seed)
            after = self._count_reads(turn.arm)
            reads = devices.since(before, after) if before and after else None
            self._record(turn, name, level, "measure", load, reads)

    def _start_engine(self, arm: str) -> None:
        assert self._engine is not None
        assert self._model is not None
        self._engine.start(arm)
        self._serving = arm
        found = [
            self._node.call(endpoint.describe, it, self._model.name)
            for it in self._engine.endpoints
        ]
        server = replace(found[0], emulated=any(each.emulated for each in found))
        self._server = preflight.complete(server, self._plan, self._model, arm)
        self._warm_up(arm)
        if restores := [
            it for it in preflight.used_workloads(self._plan) if isinstance(it, Restore)
        ]:
            self._can_reset = self._engine.reset()
            preflight.check_reset(self._plan, self._can_reset)
            self._check_room(arm, max(it.conversations * it.input_tokens for it in restores))

    def _warm_up(self, arm: str) -> None:
        workload = preflight.used_workloads(self._plan)[0]
        audience = self._audience()
        tokens, each = min(workload.input_tokens, 64), len(audience.endpoints)
        brief = Synthetic(requests=each, input_tokens=tokens, output_tokens=2, api=workload.api)
        load = self._node.call(workloads.synthetic, audience, brief, each, self._seed())
        for error in load.requests["error"].drop_null():
            raise BadInput(f'The engine refused its first request on arm "{arm}": {error}')

    def _check_room(self, arm: str, tokens: int) -> None:
        paths = [self.context.path(storage.path) for storage in self._plan.storage(arm)]
        needed = tokens * (self._server.kv_bytes_per_token or 0)
        if paths and (room := sum(self._node.call(scratch.room, path) for path in paths)) < needed:
            raise BadInput(
                f"{', '.join(map(str, paths))} has room for {show(room, Unit.BYTES)}, and arm "
                f'"{arm}" must keep {show(needed, Unit.BYTES)} of KV there. Free some space.'
            )

    def _stop_engine(self) -> None:
        self._serving = None
        if self._engine:
            self._engine.stop()

    def _make_cold(self, arm: str) -> None:
        if not (self._can_reset and self._engine and self._engine.reset()):
            self._stop_engine()
            self._start_engine(arm)
        for storage in self._plan.storage(arm):
            path = self.context.path(storage.path)
            self._node.call(cold.evict, path)
            if storage.device_cache:
                folder = self._node.call(devices.nearest_folder, path)
                self._node.call(cold.displace, folder, storage.device_cache)

    def _count_reads(self, arm: str) -> Reads | None:
        call = self._node.call
        backing = {
            it.path: call(devices.backing, call(devices.nearest_folder, self.context.path(it.path)))
            for it in self._plan.storage(arm)
        }
        return (
            call(devices.counters, backing, self._engine.pids())
            if backing and self._engine
            else None
        )

    def _record(
        self,
        turn: Turn,
        name: str,
        level: int,
        phase: Literal["fill", "measure"],
        load: workloads.Load,
        reads: Reads | None = None,
    ) -> None:
        run = Run(
            turn=turn,
            workload=name,
            level=level,
            phase=phase,
            number=next(self._numbers),
            seconds=load.seconds,
            client_cpu_seconds=load.cpu_seconds,
            server=self._server,
            first_logprobs=load.first_logprobs,
            reads=reads,
        )
        self.context.rundir.record_run(run, load.requests)
        if self._engine and (cause := self._engine.exit()):
            self.context.rundir.record(Fault(turn, "engine exit", cause))
            raise EngineDied
        if phase == "measure":
            ttft = samples.value(
                metrics.LOAD["ttft.p50"], samples.Load(load.requests, load.seconds)
            )
            label = f" ({EMULATED})" if run.server.emulated else ""
            self.context.progress(
                f'  round {turn.round + 1}, {name}.c{level} on "{turn.arm}": '
                f"ttft.p50 {show(ttft, Unit.SECONDS)}{label}"
            )

    def _audience(self) -> workloads.Audience:
        assert self._engine is not None
        assert self._model is not None
        return workloads.Audience(
            self._engine.endpoints,
            self._model.name,
            self._model.vocabulary,
            lambda text: self.context.progress(f"    {text}"),
        )

    def _seed(self) -> list[int]:
        return [self.context.rundir.evidence.environment.seed, next(self._seeds)]


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
