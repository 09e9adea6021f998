"""The platform under test, put on one arm after another."""

import secrets
import time
from itertools import count

import pyarrow as pa
from msgspec.structs import replace

from seatrial.errors import BadInput
from seatrial.evidence.probes import ColdRead, ProbeResult
from seatrial.evidence.records import Probed, Server, Turn
from seatrial.evidence.storage import Reads
from seatrial.measure import cold, devices, probes, scratch
from seatrial.measure.load import endpoint, workloads
from seatrial.measure.load.calls import Audience
from seatrial.measure.probes.engine import weights_size
from seatrial.plan.probe import PathProbe, Probe
from seatrial.plan.workloads import Level, Restore, Synthetic
from seatrial.trial import preflight
from seatrial.trial.changes import Changes
from seatrial.trial.context import Context
from seatrial.trial.engine import Engine
from seatrial.units import Unit, show


class Rig:
    def __init__(self, context: Context, model: preflight.Model | None, runs_so_far: int) -> None:
        self.context, self._node, self._model = context, context.node, model
        self.changes = Changes(context)
        settings = context.plan.engine
        self._engine = Engine(context, settings) if settings and model else None
        self.numbers = count(runs_so_far + 1)
        self.server = Server()
        self.has_served: set[str] = set()
        self._serving: str | None = None  # The arm that the engine is up on.
        self._can_reset = False

    @property
    def engine(self) -> Engine:
        assert self._engine is not None
        return self._engine

    @property
    def audience(self) -> Audience:
        assert self._model is not None
        model = self._model
        return Audience(self.engine.endpoints, model.name, model.vocabulary, self.context.folder)

    def switch(self, arm: str, *, serve: bool) -> None:
        """Stop the engine, revert or apply, start, warm up."""
        if serve and self._serving == arm:
            return
        self.stop_engine()
        self.changes.move_to(arm)
        if serve:
            self._start_engine(arm)
            self._examine_engine(arm)

    def stop_engine(self) -> None:
        self._serving = None
        if self._engine:
            self._engine.stop()

    def empty_caches(self, arm: str) -> None:
        """Those of the devices and in RAM, by a restart if there is no other way."""
        if not (self._can_reset and self.engine.reset()):
            self.stop_engine()
            self.switch(arm, serve=True)

    def ask(self, timeout: float = 1800) -> str | None:
        """One brief request to each endpoint. Returns the error, if any fails."""
        like = next(iter(self.context.plan.used_workloads().values()), Synthetic(requests=1))
        each, errors = len(self.engine.endpoints), list[str]()
        brief = Synthetic(
            requests=each,
            input_tokens="32",
            output_tokens="2",
            api=like.api,
            body=like.body,
            timeout=timeout,
        )

        def sink(table: pa.Table, _: float) -> bool:
            errors.extend(table["error"].drop_null().to_pylist())
            return False

        job = workloads.Job(self.audience, brief, Level("c", each), secrets.randbits(64))
        self._node.call(workloads.run, job, sink)
        return next(iter(errors), None)

    def count_reads(self, paths: list[str]) -> Reads:
        call = self._node.call
        folders = {path: call(devices.nearest_folder, self.context.path(path)) for path in paths}
        backing = {path: call(devices.backing, folder) for path, folder in folders.items()}
        return call(devices.counters, backing, self.engine.pids())

    def probe(self, turn: Turn, name: str, probe: Probe) -> None:
        place = self._place(probe, turn.arm)
        if probe.kind == "engine":
            result = self._time_start(turn.arm, place)
        else:
            result = self._node.call(probes.run, probe, place)
        self.context.rundir.record(Probed(turn, name, result, place.device_cache))
        for metric in probe.catalogue().usual[:1]:
            value = show(result.values.get(metric.name), metric.unit)
            self.context.progress(f'  {name}.{metric.name} on "{turn.arm}": {value}')

    def _place(self, probe: Probe, arm: str) -> probes.Place:
        plan, folder = self.context.plan, self.context.folder
        if not isinstance(probe, PathProbe):
            return probes.Place(folder, env=plan.env(arm))
        given = plan.probe_path(probe, arm)
        path = self.context.path(given)
        if not probe.path:  # The engine may not yet have made its folder.
            path = self._node.call(devices.nearest_folder, path)
        return probes.Place(folder, path, plan.device_cache(given, arm), plan.env(arm))

    def _time_start(self, arm: str, place: probes.Place) -> ProbeResult:
        self.stop_engine()
        size = self._node.call(weights_size, place.path)
        self._node.call(cold.evict, place.path)
        if place.device_cache:
            self._node.call(cold.displace, place.path, place.device_cache)
        before, began = self.count_reads([str(place.path)]), time.monotonic()
        before.by_engine = 0
        self._start_engine(arm)
        values = {"ready_time": time.monotonic() - began}
        reads = devices.since(before, self.count_reads([str(place.path)]))
        self._examine_engine(arm)
        return ProbeResult("engine.start", values, ColdRead(str(place.path), size, reads))

    def _start_engine(self, arm: str) -> None:
        self.engine.start(arm)
        if error := self.ask():
            raise BadInput(f'The engine refused its first request on arm "{arm}": {error}')
        self._serving = arm
        self.has_served.add(arm)

    def _examine_engine(self, arm: str) -> None:
        assert self._model is not None
        plan, call = self.context.plan, self._node.call
        found = [call(endpoint.describe, each, self._model.name) for each in self.engine.endpoints]
        server = replace(found[0], emulated=any(each.emulated for each in found))
        self.server = preflight.complete(server, plan, self._model, arm)
        restores = [it for it in plan.used_workloads().values() if isinstance(it, Restore)]
        if not restores:
            return
        self._can_reset = self.engine.reset()
        preflight.check_reset(plan, self._can_reset)
        paths = [self.context.path(storage.path) for storage in plan.storage(arm)]
        tokens = max(it.conversations * it.input_tokens for it in restores)
        needed = tokens * (self.server.kv_bytes_per_token or 0)
        if paths and (room := sum(call(scratch.room, path) for path in paths)) < needed:
            raise BadInput(
                f"{', '.join(map(str, paths))} has room for {show(room, Unit.BYTES)}, and arm "
                f'"{arm}" must keep {show(needed, Unit.BYTES)} of KV there. Free some space.'
            )
