"""The platform under test, put on one arm after another."""

import secrets
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import pyarrow as pa
from msgspec import structs

from seatrial.errors import BadInput
from seatrial.evidence.probes import ColdRead, ProbeResult
from seatrial.evidence.records import Probed, Server, Turn
from seatrial.evidence.storage import Reads
from seatrial.measure import cold, devices, scratch
from seatrial.measure.load import endpoint, workloads
from seatrial.measure.load.calls import Audience
from seatrial.measure.probes.engine import weights_size
from seatrial.nodes.fleet import on
from seatrial.plan.probe import PathProbe, Probe
from seatrial.plan.workloads import Level, Restore, Synthetic
from seatrial.trial import preflight, probing
from seatrial.trial.changes import Changes
from seatrial.trial.context import Context
from seatrial.trial.engine import Engine
from seatrial.trial.station import Station
from seatrial.units import Unit, show


class Rig:
    def __init__(self, context: Context, model: preflight.Model | None, runs_so_far: int) -> None:
        self.context, self._model = context, model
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
        model, engine = self._model, self.engine
        stride = len(engine.askers.names)
        return Audience(engine.endpoints, model.name, model.vocabulary, self.context.folder, stride)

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
        each = len(self.engine.endpoints)
        brief = Synthetic(
            requests=each,
            input_tokens="32",
            output_tokens="2",
            api=like.api,
            body=like.body,
            timeout=timeout,
        )
        audience = replace(self.audience, stride=1)
        job = workloads.Job(audience, brief, Level("c", each), secrets.randbits(64))
        errors = self.engine.askers.ask(_first_error, job)
        return next((on([node]) + error for node, error in errors.items() if error), None)

    def count_reads(self, paths: list[str]) -> dict[str, Reads]:
        folders = {path: self.context.path(path) for path in paths}
        orders = {node: (folders, pids) for node, pids in self.engine.pids().items()}
        return self.engine.hosts.ask_each(_count_reads, orders)

    def reads_since(self, before: dict[str, Reads], paths: list[str]) -> dict[str, Reads]:
        now = self.count_reads(paths)
        return {node: devices.since(before[node], reads) for node, reads in now.items()}

    def chill(self, given: str, device_cache: int | None) -> int:
        """Pushes a folder's files out of every cache, and returns their size."""
        hosts, path = self.engine.hosts, self.context.path(given)
        shared = self.context.plan.sharing(given) == "shared"
        sizes = hosts.call(cold.evict, path).values()
        if device_cache:
            (hosts.first if shared else hosts).call(cold.displace, path, device_cache)
        return max(sizes) if shared else sum(sizes)

    def probe(self, turn: Turn, name: str, probe: Probe) -> None:
        if probe.kind != "engine":
            probing.run(self.context, turn, name, probe)
            return
        assert isinstance(probe, PathProbe)
        given = self.context.plan.probe_path(probe, turn.arm)
        cache = self.context.plan.device_cache(given, turn.arm)
        result = self._time_start(turn.arm, given, cache)
        probing.record(self.context, probe, [Probed(turn, name, result, cache)])

    def _time_start(self, arm: str, given: str, device_cache: int | None) -> ProbeResult:
        self.stop_engine()
        path = self.context.path(given)
        size = sum(self.engine.hosts.call(weights_size, path).values())
        self.chill(given, device_cache)
        before, began = self.count_reads([str(path)]), time.monotonic()
        for reads in before.values():
            reads.by_engine = 0
        self._start_engine(arm)
        values = {"ready_time": time.monotonic() - began}
        cold_read = ColdRead(str(path), size, devices.total(self.reads_since(before, [str(path)])))
        self._examine_engine(arm)
        return ProbeResult("engine.start", values, cold_read)

    def _start_engine(self, arm: str) -> None:
        self.engine.start(arm)
        if error := self.ask():
            raise BadInput(f'The engine refused its first request on arm "{arm}": {error}')
        self._serving = arm
        self.has_served.add(arm)

    def _examine_engine(self, arm: str) -> None:
        assert self._model is not None
        plan, engine = self.context.plan, self.engine
        found = [
            server
            for each in engine.endpoints
            for server in engine.askers.call(endpoint.describe, each, self._model.name).values()
        ]
        server = structs.replace(found[0], emulated=any(each.emulated for each in found))
        self.server = preflight.complete(server, plan, self._model, arm)
        restores = [it for it in plan.used_workloads().values() if isinstance(it, Restore)]
        if not restores:
            return
        self._can_reset = self.engine.reset()
        preflight.check_reset(plan, self._can_reset)
        paths, room = [storage.path for storage in plan.storage(arm)], 0
        for path in paths:
            hosts = engine.hosts.first if plan.sharing(path) == "shared" else engine.hosts
            room += sum(hosts.call(scratch.room, self.context.path(path)).values())
        tokens = max(it.conversations * it.input_tokens for it in restores)
        needed = tokens * (self.server.kv_bytes_per_token or 0)
        if paths and room < needed:
            raise BadInput(
                f"{', '.join(paths)} has room for {show(room, Unit.BYTES)}, and arm "
                f'"{arm}" must keep {show(needed, Unit.BYTES)} of KV there. Free some space.'
            )


def _first_error(station: Station, job: workloads.Job) -> str | None:
    errors: list[str] = []

    def sink(table: pa.Table, _: float) -> bool:
        errors.extend(table["error"].drop_null().to_pylist())
        return False

    workloads.run(job, sink)
    return next(map(station.redact, errors), None)


def _count_reads(_: Station, order: tuple[dict[str, Path], list[int] | None]) -> Reads:
    folders, pids = order
    return devices.counters({given: devices.below(path) for given, path in folders.items()}, pids)
