"""Refuses, before the long work, a trial that could not end in a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from seatrial import geometry, hub
from seatrial.errors import BadInput
from seatrial.evidence.records import Server
from seatrial.measure import devices, kernel_log, scratch
from seatrial.measure.load import endpoint, prompts
from seatrial.measure.load.endpoint import Endpoint
from seatrial.nodes import Node
from seatrial.plan.probe import PathProbe
from seatrial.plan.reader import PlanFile
from seatrial.plan.rules import Problem
from seatrial.plan.schema import CompareGate, Plan, ProbeGate, SoakGate
from seatrial.plan.targets import targets
from seatrial.plan.workloads import Restore, Synthetic


@dataclass(frozen=True)
class Model:
    name: str
    vocabulary: prompts.Vocabulary
    folder: Path
    """Where a model named by a relative path is found."""


def used_workloads(plan: Plan) -> list[Synthetic | Restore]:
    gates = [gate for gate in plan.gates if isinstance(gate, CompareGate | SoakGate)]
    return [plan.workloads[name] for gate in gates for name in gate.workloads]


def check(source: PlanFile, node: Node) -> Model | None:
    """All that can be known with nothing started. Returns the model if any gate sends load."""
    plan = source.plan
    source.refuse([*_folders(source, node), *_kernel_log(plan, node), *_ports(plan, node)])
    if not (plan.model and used_workloads(plan)):
        return None
    try:
        vocabulary = prompts.vocabulary(plan.tokenizer or plan.model, source.folder)
    except BadInput as error:
        way_out = f'Set "tokenizer" to a folder or hub id, or to "{prompts.WORDS}" to do without.'
        source.refuse([(("tokenizer" if plan.tokenizer else "model",), f"{error}\n{way_out}")])
        raise
    return Model(plan.model, vocabulary, source.folder)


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
            if (
                isinstance(probe, PathProbe)
                and probe.path
                and unchanged(probe.arm or plan.baseline)
            ):
                try:
                    path = source.folder / Path(probe.path).expanduser()
                    node.call(scratch.require_space, path, probe.bytes_written())
                except BadInput as error:
                    yield ("gates", position, "probes", name), str(error)


def _kernel_log(plan: Plan, node: Node) -> Iterator[Problem]:
    for position, gate in enumerate(plan.gates):
        for line, text in enumerate(gate.require):
            wanted = targets(plan, gate, text)[0].metric.name == "faults"
            if wanted and node.call(kernel_log.faults_since, None) is None:
                yield (
                    ("gates", position, "require", line),
                    f'"faults" needs the kernel log, and {kernel_log.KMSG} cannot be read. '
                    'Set kernel.dmesg_restrict=0, or gate on "engine.exits" alone.',
                )


def _ports(plan: Plan, node: Node) -> Iterator[Problem]:
    if not (plan.engine and used_workloads(plan)):
        return
    for each in map(Endpoint.of, plan.engine.url):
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
    longest = max(it.input_tokens + it.output_tokens for it in used_workloads(plan))
    if server.max_length and longest > server.max_length:
        raise BadInput(
            f'A workload needs {longest} tokens of context, and the engine on arm "{arm}" '
            f"has {server.max_length}. Shorten the workload, or raise the engine's limit."
        )
    size, dtype = (
        plan.kv_bytes_per_token or server.kv_bytes_per_token,
        plan.kv_dtype or server.dtype,
    )
    restores = any(isinstance(workload, Restore) for workload in used_workloads(plan))
    if restores and plan.storage(arm) and not size:
        try:
            config = geometry.read(hub.file(model.name, "config.json", model.folder))
        except BadInput as error:
            raise BadInput(
                f'{error}\nProof of cold reads needs the KV\'s size. Set "kv_bytes_per_token".'
            ) from error
        size, dtype = config.kv_bytes_per_token(plan.kv_dtype), dtype or config.dtype
    return replace(server, kv_bytes_per_token=size, dtype=dtype)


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
