"""Refuses, before the long work, a trial that could not end in a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from seatrial import geometry, hub
from seatrial.errors import BadInput, explain, suggestion
from seatrial.evidence import rundir, signature
from seatrial.evidence.records import Server
from seatrial.judge.soak import GAUGES
from seatrial.measure import devices, gauges, kernel_log, probes
from seatrial.measure.load import endpoint, prompts, script
from seatrial.measure.load.endpoint import Endpoint
from seatrial.metrics import LOAD
from seatrial.nodes.fleet import on
from seatrial.plan import cluster_rules
from seatrial.plan.cluster import select
from seatrial.plan.probe import PathProbe
from seatrial.plan.probes import network
from seatrial.plan.reader import PlanFile, sha256
from seatrial.plan.schema import Plan, SoakGate
from seatrial.plan.targets import live_limit, targets
from seatrial.plan.values import Problem
from seatrial.plan.workloads import Restore, Trace
from seatrial.trial.station import Stations


@dataclass(frozen=True)
class Model:
    name: str
    vocabulary: prompts.Vocabulary
    folder: Path
    """Where a model named by a relative path is found."""
    context: int
    """The most tokens that any request needs."""


def check(source: PlanFile, fleet: Stations) -> Model | None:
    """All that can be known with nothing started. Returns the model if any gate sends load."""
    plan = source.plan
    if not plan.cluster or len(fleet.names) == plan.cluster.count:  # Or the first gate fails.
        source.refuse(_selections(plan, fleet))
        source.refuse(
            [
                *_folders(source, fleet),
                *_readable(plan, fleet),
                *_watchable(plan, fleet),
                *_ports(source, fleet),
                *_senders(source, fleet),
            ]
        )
    if not (plan.model and any(gate.serves for gate in plan.gates)):
        return None
    try:
        vocabulary = prompts.vocabulary(plan.tokenizer or plan.model, source.folder)
    except BadInput as error:
        way_out = f'Set "tokenizer" to a folder or hub id, or to "{prompts.WORDS}" to do without.'
        source.refuse([(("tokenizer" if plan.tokenizer else "model",), f"{error}\n{way_out}")])
        raise
    needs = [script.context_needed(it, source.folder) for it in plan.used_workloads().values()]
    return Model(plan.model, vocabulary, source.folder, max(needs, default=0))


def approval(source: PlanFile) -> bytes | None:
    """The signatures beside a plan, which must be of the plan as it now stands."""
    path = signature.beside(source.path)
    if source.plan.noise_only or not path.exists():
        return None
    signature.plan_signers(path, rundir.plan_json(source.plan))
    return path.read_bytes()


def _selections(plan: Plan, fleet: Stations) -> Iterator[Problem]:
    for here, patterns in cluster_rules.selections(plan):
        for pattern in patterns:
            if not select([pattern], fleet.names):
                yield here, f'no node is named "{pattern}". {suggestion(pattern, fleet.names)}'
    for here, probe in plan.probes():
        in_pairs = isinstance(probe, network.Settings) and not probe.host
        if in_pairs and len(select(probe.nodes, fleet.names)) < 2:
            yield here, "probing in pairs needs two nodes or more."


def _hosts(plan: Plan, fleet: Stations) -> Stations:
    return fleet.only(select(plan.engine.nodes if plan.engine else None, fleet.names))


def _folders(source: PlanFile, fleet: Stations) -> Iterator[Problem]:
    """A folder that an arm's "apply" may mount can only be checked afterwards."""
    plan = source.plan

    def unchanged(arm: str) -> bool:
        return not any(plan.arms[name].apply for name in plan.stack(arm))

    for name, arm in plan.arms.items():
        for position, storage in enumerate(arm.storage or [] if unchanged(name) else []):
            path = source.folder / Path(storage.path).expanduser()
            try:
                _hosts(plan, fleet).call(devices.nearest_folder, path)
            except BadInput as error:
                yield ("arms", name, "storage", position), str(error)
    for here, probe in plan.probes():
        arm_name = probe.arm or plan.baseline
        if (given := probe.path if isinstance(probe, PathProbe) else ".") and unchanged(arm_name):
            path, cache = (
                source.folder / Path(given).expanduser(),
                plan.device_cache(given, arm_name),
            )
            place = probes.Place(source.folder, path, cache, plan.env(arm_name))
            try:
                fleet.only(select(probe.nodes, fleet.names)).call(probes.check, probe, place)
            except BadInput as error:
                yield here, str(error)


def _readable(plan: Plan, fleet: Stations) -> Iterator[Problem]:
    for position, gate in enumerate(plan.gates):
        for line, text in enumerate(gate.require):
            name = targets(plan, gate, text)[0].metric.name
            here = ("gates", position, "require", line)
            logs = fleet.call(kernel_log.new_lines) if name == "faults" else {}
            if blind := [node for node, lines in logs.items() if lines is None]:
                cause = f'{on(blind)}"faults" needs {kernel_log.KMSG}, which cannot be read.'
                yield here, f'{cause} Set kernel.dmesg_restrict=0, or gate on "engine.exits" alone.'
            if name in GAUGES and (blind := _lacking(GAUGES[name], _hosts(plan, fleet))):
                yield here, f'{on(blind)}"{name}" needs {GAUGES[name]}, which no tool here gives.'


def _watchable(plan: Plan, fleet: Stations) -> Iterator[Problem]:
    hosts = _hosts(plan, fleet)
    for position, text in enumerate(plan.limits):
        name = live_limit(text).metric.name
        if not (LOAD.find(name) or plan.telemetry.prometheus) and (blind := _lacking(name, hosts)):
            message = f'{on(blind)}no tool here gives "{name}", so the limit could never trip.'
            yield ("limits", position), message


def _lacking(gauge: str, fleet: Stations) -> list[str]:
    return [node for node, found in fleet.call(gauges.read, None).items() if gauge not in found]


def _ports(source: PlanFile, fleet: Stations) -> Iterator[Problem]:
    plan, here = source.plan, ("engine", "url")
    if not (plan.engine and any(gate.serves for gate in plan.gates)):
        return
    askers = _hosts(plan, fleet) if plan.engine.on_each_node else fleet.first
    for each in (Endpoint.of(url, plan.engine, source.folder) for url in plan.engine.url):
        each.trust()
        listening = askers.call(endpoint.is_listening, each) if each.port else {}
        busy, silent = ([n for n, it in listening.items() if it is was] for was in (True, False))
        if plan.engine.start and busy:
            yield (
                here,
                f"{on(busy)}port {each.port} on {each.host} is already in use, so the engine "
                'cannot start. Stop what is using it, choose another port, or leave out "start".',
            )
        elif silent and not (plan.engine.start or plan.arms[plan.baseline].apply):
            yield here, f'{on(silent)}nothing listens at {each}. Start it, or give "engine.start".'


def _senders(source: PlanFile, fleet: Stations) -> Iterator[Problem]:
    """A node that is given no load would pass untested."""
    plan = source.plan
    if not (plan.cluster and plan.engine):
        return
    senders = fleet.only(select(plan.senders, fleet.names))
    count = len(senders.names)
    for name, workload in plan.used_workloads().items():
        here, levels = ("workloads", name), [it.concurrency for it in workload.levels]
        if (least := min(filter(None, [*levels, getattr(workload, "requests", 0)]))) < count:
            yield here, f"{least} requests at a time leave some of {count} nodes with none to send."
        if getattr(workload, "migrate", False) and count < 2:
            yield (*here, "migrate"), "this needs the engine on two nodes or more."
        if isinstance(workload, Trace):
            path = source.folder / Path(workload.file).expanduser()
            try:
                digests = senders.call(sha256, path)
                if others := [node for node, it in digests.items() if it != workload.sha256]:
                    yield (*here, "file"), f"{on(others)}{path} is not the same as here."
            except BadInput as error:
                yield (*here, "file"), explain(error)


def complete(server: Server, plan: Plan, model: Model, arm: str) -> Server:
    """Fills in what the server does not say from the plan and the model's config."""
    if server.max_length and model.context > server.max_length:
        raise BadInput(
            f'A workload needs {model.context} tokens of context, and the engine on arm "{arm}" '
            f"has {server.max_length}. Shorten the workload, or raise the engine's limit."
        )
    size, dtype = (
        plan.kv_bytes_per_token or server.kv_bytes_per_token,
        plan.kv_dtype or server.dtype,
    )
    restores = any(isinstance(workload, Restore) for workload in plan.used_workloads().values())
    if restores and plan.storage(arm) and not size:
        try:
            config = geometry_of(model)
        except BadInput as error:
            raise BadInput(
                f'{error}\nProof of cold reads needs the KV\'s size. Set "kv_bytes_per_token".'
            ) from error
        size, dtype = config.kv_bytes_per_token(plan.kv_dtype), dtype or config.dtype
    return replace(server, kv_bytes_per_token=size, dtype=dtype)


def geometry_of(model: Model) -> geometry.Geometry:
    return geometry.read(hub.config(model.name, model.folder))


def check_reset(plan: Plan, can_reset: bool) -> None:
    if can_reset:
        return
    way_out = 'Give "engine.reset", or start vLLM with VLLM_SERVER_DEV_MODE=1.'
    if not (plan.engine and plan.engine.start):
        raise BadInput(
            f"A restore must empty the engine's caches, and cannot restart it. {way_out}"
        )
    for gate in plan.gates:
        soaked = gate.workloads if isinstance(gate, SoakGate) else []
        if any(isinstance(plan.workloads[name], Restore) for name in soaked):
            raise BadInput(f'"{gate.name}" must empty the caches without a restart. {way_out}')
