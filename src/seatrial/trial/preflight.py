"""Refuses, before the long work, a trial that could not end in a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from seatrial import geometry, hub
from seatrial.errors import BadInput
from seatrial.evidence import rundir, signature
from seatrial.evidence.records import Server
from seatrial.judge.soak import GAUGES
from seatrial.measure import devices, gauges, kernel_log, probes
from seatrial.measure.load import endpoint, prompts, script
from seatrial.measure.load.endpoint import Endpoint
from seatrial.metrics import LOAD
from seatrial.nodes import Node
from seatrial.plan.reader import PlanFile
from seatrial.plan.rules import Problem
from seatrial.plan.schema import CompareGate, Plan, ProbeGate, SoakGate
from seatrial.plan.targets import live_limit, targets
from seatrial.plan.workloads import Restore


@dataclass(frozen=True)
class Model:
    name: str
    vocabulary: prompts.Vocabulary
    folder: Path
    """Where a model named by a relative path is found."""
    context: int
    """The most tokens that any request needs."""


def check(source: PlanFile, node: Node) -> Model | None:
    """All that can be known with nothing started. Returns the model if any gate sends load."""
    plan = source.plan
    source.refuse(
        [
            *_folders(source, node),
            *_readable(plan, node),
            *_watchable(plan, node),
            *_ports(source, node),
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


def _folders(source: PlanFile, node: Node) -> Iterator[Problem]:
    """A folder that an arm's "apply" may mount can only be checked afterwards."""
    plan = source.plan

    def unchanged(arm: str) -> bool:
        return not any(plan.arms[name].apply for name in plan.stack(arm))

    for name, arm in plan.arms.items():
        for position, storage in enumerate(arm.storage or [] if unchanged(name) else []):
            try:
                node.call(devices.nearest_folder, source.folder / Path(storage.path).expanduser())
            except BadInput as error:
                yield ("arms", name, "storage", position), str(error)
    for position, gate in enumerate(plan.gates):
        for name, probe in gate.probes.items() if isinstance(gate, ProbeGate | CompareGate) else []:
            arm_name, path = probe.arm or plan.baseline, getattr(probe, "path", ".")
            if path and unchanged(arm_name):
                where = source.folder / Path(path).expanduser()
                try:
                    node.call(
                        probes.check,
                        probe,
                        probes.Place(
                            source.folder,
                            where,
                            plan.device_cache(path, arm_name),
                            plan.env(arm_name),
                        ),
                    )
                except BadInput as error:
                    yield ("gates", position, "probes", name), str(error)


def _readable(plan: Plan, node: Node) -> Iterator[Problem]:
    for position, gate in enumerate(plan.gates):
        for line, text in enumerate(gate.require):
            name, here = (
                targets(plan, gate, text)[0].metric.name,
                ("gates", position, "require", line),
            )
            if name == "faults" and node.call(kernel_log.new_lines) is None:
                way_out = 'Set kernel.dmesg_restrict=0, or gate on "engine.exits" alone.'
                yield here, f'"faults" needs {kernel_log.KMSG}, which cannot be read. {way_out}'
            if name in GAUGES and GAUGES[name] not in node.call(gauges.read, None):
                yield here, f'"{name}" needs {GAUGES[name]}, which no tool here gives.'


def _watchable(plan: Plan, node: Node) -> Iterator[Problem]:
    for position, text in enumerate(plan.limits):
        name = live_limit(text).metric.name
        if not (
            LOAD.find(name) or plan.telemetry.prometheus or name in node.call(gauges.read, None)
        ):
            yield (
                ("limits", position),
                f'no tool here gives "{name}", so the limit could never trip.',
            )


def _ports(source: PlanFile, node: Node) -> Iterator[Problem]:
    plan = source.plan
    if not (plan.engine and any(gate.serves for gate in plan.gates)):
        return
    for each in (Endpoint.of(url, plan.engine, source.folder) for url in plan.engine.url):
        each.trust()
        listening = each.port != 0 and node.call(endpoint.is_listening, each)
        if plan.engine.start and listening:
            yield (
                ("engine", "url"),
                f"port {each.port} on {each.host} is already in use, so the engine cannot start. "
                'Stop what is using it, choose another port, or leave out "start".',
            )
        elif not (plan.engine.start or listening or plan.arms[plan.baseline].apply):
            yield ("engine", "url"), f'nothing listens at {each}. Start it, or give "engine.start".'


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
