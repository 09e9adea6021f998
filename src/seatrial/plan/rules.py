"""Rules that span the parts of a plan."""

from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from seatrial.errors import BadInput, suggestion
from seatrial.plan import cluster_rules
from seatrial.plan.cost import require_known
from seatrial.plan.lengths import spread
from seatrial.plan.probe import PathProbe
from seatrial.plan.schema import CompareGate, Gate, Plan, ProbeGate, SoakGate
from seatrial.plan.targets import Target, live_limit, targets
from seatrial.plan.values import Location, Problem
from seatrial.plan.workloads import Restore, Synthetic

_SALT_TOKENS = 16


def problems(plan: Plan) -> Iterator[Problem]:
    yield from _engine(plan)
    yield from cluster_rules.problems(plan)
    for name in plan.workloads:
        for key, message in _workload(plan, name):
            yield ("workloads", name, key), message
    for position, gate in enumerate(plan.gates):
        if any(gate.name == other.name for other in plan.gates[:position]):
            yield ("gates", position, "name"), f'another gate is already named "{gate.name}".'
        # Criteria are read against what the gate refers to, so that must be sound first.
        for location, message in list(_references(plan, gate)) or _criteria(plan, gate):
            yield ("gates", position, *location), message
    yield from plan.cost.problems(list(plan.arms))
    for position, text in enumerate(plan.limits):
        try:
            live_limit(text)
        except BadInput as error:
            yield ("limits", position), str(error)


def _engine(plan: Plan) -> Iterator[Problem]:
    loaded = [("gates", position) for position, gate in enumerate(plan.gates) if gate.serves]
    if not loaded:
        return
    if not plan.model:
        yield loaded[0], 'this gate sends requests, so the plan needs "model".'
    if not plan.engine:
        yield loaded[0], 'this gate sends requests, so the plan needs "engine".'
        return
    any_port = any(urlsplit(url).port == 0 for url in plan.engine.url)
    if any_port and (len(plan.engine.url) > 1 or not plan.engine.start):
        yield ("engine", "url"), 'port 0 picks a free port, and needs "start" and a single URL.'
    if plan.engine.start:
        return
    for name, arm in plan.arms.items():
        if arm.env:
            message = '"env" cannot reach a server that is already up. Give "engine.start".'
            yield ("arms", name, "env"), message
    if plan.engine.stop:
        yield ("engine", "stop"), '"stop" needs "start", or the engine would stay down.'


def _workload(plan: Plan, name: str) -> Iterator[tuple[str, str]]:
    workload = plan.workloads[name]
    if (noise := workload.background) and noise not in plan.workloads:
        yield "background", _unknown("workload", noise, plan.workloads)
    elif noise and (isinstance(plan.workloads[noise], Restore) or plan.workloads[noise].background):
        yield "background", "a background cannot be a restore, or have a background of its own."
    shapes = workload.shapes if isinstance(workload, Synthetic) else [workload]
    if workload.slo and workload.slo.tpot and not all(getattr(it, "stream", True) for it in shapes):
        yield "slo", '"tpot" cannot be seen in answers that are not streamed.'
    shortest = _SALT_TOKENS
    if isinstance(workload, Synthetic):
        shortest = max(spread(shape.input_tokens).most for shape in workload.shapes)
    elif isinstance(workload, Restore):
        shortest = workload.input_tokens
        for key, url in {"fill_on": workload.fill_on, "wake_on": workload.wake_on}.items():
            if url and plan.engine and url not in plan.engine.url:
                yield key, f'{url} is not in "engine.url".'
    if shortest < _SALT_TOKENS:
        yield "input_tokens", f"a prompt needs at least {_SALT_TOKENS} tokens to be like no other."


def _references(plan: Plan, gate: Gate) -> Iterator[Problem]:
    if isinstance(gate, CompareGate | SoakGate):
        for position, name in enumerate(gate.workloads):
            if name not in plan.workloads:
                yield ("workloads", position), _unknown("workload", name, plan.workloads)
            elif name in gate.workloads[:position]:
                yield ("workloads", position), f'"{name}" is listed twice.'
    if isinstance(gate, SoakGate):
        yield from _arm(plan, gate, ("arm",), gate.arm)
        for name, disruption in gate.disruptions.items():
            if disruption.every >= gate.duration:
                yield ("disruptions", name, "every"), "the soak would end before this happened."
            if disruption.restart and not (plan.engine and plan.engine.start):
                yield ("disruptions", name), 'a restart needs "engine.start".'
    if isinstance(gate, CompareGate):
        if len(plan.arms) < 2:
            yield (), 'a comparison needs two or more "arms". The first is the baseline.'
        if not gate.workloads and not gate.probes:
            yield (), 'a comparison needs "workloads" or "probes".'
        earlier = plan.gates[: plan.gates.index(gate)]
        built_on = (isinstance(it, CompareGate) or getattr(it, "arm", None) for it in earlier)
        if gate.on_failure == "continue" and any(built_on):
            yield ("on_failure",), "an earlier gate's pass may rest on an arm that this would drop."
        for name in gate.require_for:
            if name not in (candidates := list(plan.arms)[1:]):
                yield ("require_for", name), _unknown("arm on trial", name, candidates)
    if isinstance(gate, CompareGate | ProbeGate):
        for name in gate.probes:
            yield from _probe(plan, gate, name)


def _probe(plan: Plan, gate: CompareGate | ProbeGate, name: str) -> Iterator[Problem]:
    probe, compared, here = gate.probes[name], isinstance(gate, CompareGate), ("probes", name)
    if compared and name in plan.workloads:
        yield here, f'"{name}" already names a workload.'
    if probe.kind == "engine" and not (plan.engine and plan.engine.start):
        yield here, 'timing the engine\'s start needs "engine.start".'
    if probe.arm and compared:
        yield (*here, "arm"), 'a comparison probes every arm. Remove "arm".'
    elif wrong := list(_arm(plan, gate, (*here, "arm"), probe.arm)):
        yield from wrong
    elif isinstance(probe, PathProbe) and not probe.path:
        for arm in plan.arms if compared else [probe.arm or plan.baseline]:
            if not plan.storage(arm):
                yield here, f'give a "path", or give arm "{arm}" a "storage".'
    elif isinstance(probe, PathProbe) and not compared:
        for arm, storage in plan.not_in_force(probe.path or "", probe.arm or plan.baseline):
            if storage.transport:
                yield here, f'{probe.path} may not be mounted until "{arm}" is. Add "arm: {arm}".'


def _arm(plan: Plan, gate: Gate, location: Location, name: str | None) -> Iterator[Problem]:
    earlier = plan.gates[: plan.gates.index(gate)]
    selective = any(isinstance(it, CompareGate) and it.on_failure == "continue" for it in earlier)
    if name and name not in plan.arms:
        yield location, _unknown("arm", name, plan.arms)
    elif name and name != plan.baseline and selective:
        yield location, f'an earlier gate may reject "{name}" and go on, so it cannot be named.'


def _unknown(kind: str, name: str, known: Iterable[str]) -> str:
    return f'unknown {kind} "{name}". {suggestion(name, known)}'


def _criteria(plan: Plan, gate: Gate) -> Iterator[Problem]:
    lists: dict[Location, list[str]] = {("require",): gate.require, ("observe",): gate.observe}
    if isinstance(gate, CompareGate):
        lists |= {("require_for", arm): texts for arm, texts in gate.require_for.items()}
    for location, texts in lists.items():
        for position, text in enumerate(texts):
            try:
                for target in targets(plan, gate, text):
                    _require_readable(plan, gate, target)
            except BadInput as error:
                yield (*location, position), str(error)


def _require_readable(plan: Plan, gate: Gate, target: Target) -> None:
    """Better now than after 72 hours."""
    name, workload = target.metric.name, plan.workloads.get(target.source.name)
    if isinstance(gate, SoakGate):
        if name == "recovery.time" and not gate.disruptions:
            raise BadInput('"recovery.time" needs "disruptions".')
        if "leak" in name and any(each.restart for each in gate.disruptions.values()):
            raise BadInput("a restart would hide a leak. Judge leaks in a soak of their own.")
    if target.source.scope != "load" or not workload:
        return
    arms = plan.stack(plan.soak_arm(gate)) if isinstance(gate, SoakGate) else plan.arms
    require_known(target.metric, plan.cost, plan.telemetry.power, arms)
    if name in ("goodput", "slo_rate") and not workload.slo:
        raise BadInput(f'"{name}" needs an "slo" on workload "{target.source.name}".')
    if isinstance(workload, Synthetic):
        paced = any(it.stream and spread(it.output_tokens).most > 1 for it in workload.shapes)
    else:
        paced = workload.output_tokens > 1 if isinstance(workload, Restore) else workload.stream
    if target.metric.timing in ("itl", "tpot") and not paced:
        raise BadInput(f'"{target.name}" needs streamed answers of two tokens or more.')
