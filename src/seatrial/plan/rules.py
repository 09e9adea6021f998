"""Rules that span the parts of a plan."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from seatrial.errors import BadInput, suggestion
from seatrial.plan.probe import PathProbe
from seatrial.plan.schema import CompareGate, Gate, Plan, ProbeGate, SoakGate
from seatrial.plan.targets import targets

Location = tuple[str | int, ...]
Problem = tuple[Location, str]

_SALT_TOKENS = 16


def problems(plan: Plan) -> Iterator[Problem]:
    yield from _engine(plan)
    for position, gate in enumerate(plan.gates):
        if any(gate.name == other.name for other in plan.gates[:position]):
            yield ("gates", position, "name"), f'another gate is already named "{gate.name}".'
        # Criteria are read against what the gate refers to, so that must be sound first.
        for location, message in list(_references(plan, gate)) or _criteria(plan, gate):
            yield ("gates", position, *location), message
    for name, workload in plan.workloads.items():
        if workload.input_tokens < _SALT_TOKENS:
            yield (
                ("workloads", name, "input_tokens"),
                f"a prompt needs at least {_SALT_TOKENS} tokens to differ from every other.",
            )


def _engine(plan: Plan) -> Iterator[Problem]:
    loaded = [
        position
        for position, gate in enumerate(plan.gates)
        if isinstance(gate, CompareGate | SoakGate) and gate.workloads
    ]
    if not loaded:
        return
    if not plan.model:
        yield ("gates", loaded[0]), 'this gate sends requests, so the plan needs "model".'
    if not plan.engine:
        yield ("gates", loaded[0]), 'this gate sends requests, so the plan needs "engine".'
    elif not plan.engine.start:
        for name, arm in plan.arms.items():
            if arm.env:
                yield (
                    ("arms", name, "env"),
                    '"env" cannot reach a server that is already up. Give "engine.start".',
                )
        if plan.engine.stop:
            yield ("engine", "stop"), '"stop" needs "start", or the engine would stay down.'
        if any(urlsplit(url).port == 0 for url in plan.engine.url):
            yield ("engine", "url"), 'port 0 picks a free port for "start", which is missing.'
    elif len(plan.engine.url) > 1 and any(urlsplit(url).port == 0 for url in plan.engine.url):
        yield ("engine", "url"), "port 0 works with one URL only."


def _references(plan: Plan, gate: Gate) -> Iterator[Problem]:
    if isinstance(gate, CompareGate | SoakGate):
        for position, name in enumerate(gate.workloads):
            if name not in plan.workloads:
                hint = suggestion(name, plan.workloads)
                yield ("workloads", position), f'unknown workload "{name}". {hint}'
            elif name in gate.workloads[:position]:
                yield ("workloads", position), f'"{name}" is listed twice.'
    if isinstance(gate, SoakGate) and gate.arm and gate.arm not in plan.arms:
        yield ("arm",), _unknown_arm(plan, gate.arm)
    if isinstance(gate, CompareGate):
        if len(plan.arms) < 2:
            yield (), 'a comparison needs two or more "arms". The first is the baseline.'
        if not gate.workloads and not gate.probes:
            yield (), 'a comparison needs "workloads" or "probes".'
    if isinstance(gate, CompareGate | ProbeGate):
        yield from _probes(plan, gate)


def _probes(plan: Plan, gate: CompareGate | ProbeGate) -> Iterator[Problem]:
    compared = isinstance(gate, CompareGate)
    for name, probe in gate.probes.items():
        if compared and name in plan.workloads:
            yield ("probes", name), f'"{name}" already names a workload.'
        if probe.arm and compared:
            yield ("probes", name, "arm"), 'a comparison probes every arm. Remove "arm".'
        elif probe.arm and probe.arm not in plan.arms:
            yield ("probes", name, "arm"), _unknown_arm(plan, probe.arm)
        elif isinstance(probe, PathProbe) and not probe.path:
            for arm in plan.arms if compared else [probe.arm or plan.baseline]:
                if not plan.storage(arm):
                    yield ("probes", name), f'give a "path", or give arm "{arm}" a "storage".'


def _unknown_arm(plan: Plan, name: str) -> str:
    return f'unknown arm "{name}". {suggestion(name, plan.arms)}'


def _criteria(plan: Plan, gate: Gate) -> Iterator[Problem]:
    for key, texts in {"require": gate.require, "observe": gate.observe}.items():
        for position, text in enumerate(texts):
            try:
                targets(plan, gate, text)
            except BadInput as error:
                yield (key, position), str(error)
