"""What a plan will do, cost and be able to decide, worked out with nothing run."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from seatrial.errors import BadInput
from seatrial.evidence.secrets import commands
from seatrial.judge import statistics
from seatrial.phrase import some
from seatrial.plan.cluster import scales
from seatrial.plan.lengths import spread
from seatrial.plan.probe import PathProbe
from seatrial.plan.schema import CompareGate, Gate, Plan, ProbeGate, SoakGate
from seatrial.plan.targets import targets
from seatrial.plan.workloads import AnyWorkload, Restore, Synthetic
from seatrial.trial import history, preflight, state
from seatrial.units import Unit, show

_USUAL_NOISE = 0.05  # Published repeats of a cold restore differ by this much.


@dataclass(frozen=True)
class Forecast:
    lines: list[str]
    metrics: dict[str, float]


def summary(plan: Plan, model: preflight.Model | None) -> str:
    metrics = _metrics(plan, model)
    took = show(metrics["plan.duration"], Unit.SECONDS)
    if _last_duration(plan):
        duration = f"It took {took} last time"
    elif metrics["plan.runs"]:
        duration = f"It will take {metrics['plan.runs']:.0f} runs in pairs"
        duration += f", and {took} of probes and soaks" * bool(metrics["plan.duration"])
    else:
        duration = f"It will take at least {took}"
    written = show(metrics.get("plan.bytes_written"), Unit.BYTES)
    soak = ", and a soak goes on writing" * any(isinstance(it, SoakGate) for it in plan.gates)
    if "plan.bytes_written" not in metrics:
        return f'{duration}. Set "kv_bytes_per_token" to learn how much it writes.'
    if not metrics["plan.bytes_written"]:
        return f"{duration}."
    return f"{duration}. It writes about {written}{soak}."


def dry_run(plan: Plan, model: preflight.Model | None, nodes: list[str]) -> Forecast:
    metrics = _metrics(plan, model)
    lines = ["Commands and settings:", *(f"  {line}" for line in settings(plan))]
    if plan.cluster:
        lines += ["", f"Found {len(nodes)} of {plan.cluster.count} nodes: {some(nodes)}."]
    for gate in plan.gates:
        lines += ["", f"{gate.name}:", *(f"  {line}" for line in _steps(plan, gate))]
    space = show(metrics.get("plan.disk_space"), Unit.BYTES)
    return Forecast(
        [*lines, "", summary(plan, model), f"Free space needed at once: {space}."], metrics
    )


def settings(plan: Plan) -> Iterator[str]:
    """Every command and variable, and whose it is. Quoted, so that nothing can hide in it."""
    owners = {f" of arm {name!r}": commands(arm) for name, arm in plan.arms.items()}
    for owner, found in {"": commands(plan.model_copy(update={"arms": {}})), **owners}.items():
        for name, text in found:
            yield f"{name if name.isprintable() else repr(name)}{owner}: {text!r}"


def _steps(plan: Plan, gate: Gate) -> Iterator[str]:
    if isinstance(gate, ProbeGate):
        for name, probe in gate.probes.items():
            yield f'probe {name} ({probe.kind}) on "{probe.arm or plan.baseline}"'
    elif isinstance(gate, SoakGate):
        cycles = f"cycles of {', '.join(gate.workloads)}"
        yield f'{cycles} on "{plan.soak_arm(gate)}" for {show(gate.duration, Unit.SECONDS)}'
    elif isinstance(gate, CompareGate):
        order = " ".join("BA" if pair % 2 else "AB" for pair in range(min(gate.pairs, 12)))
        for arm in list(plan.arms)[1:]:
            yield f'A = "{plan.stack(arm)[-2]}", B = "{arm}": {order}{" …" * (gate.pairs > 12)}'
        yield from _precision(plan, gate)
    else:
        yield "take the inventory"


def _precision(plan: Plan, gate: CompareGate) -> Iterator[str]:
    measured = {name: it for entry in history.entries(plan) for name, it in entry.noise.items()}
    texts = [*gate.require, *(text for own in gate.require_for.values() for text in own)]
    relative = [
        it for text in texts for it in targets(plan, gate, text) if it.criterion.verb != "is"
    ]
    for name in dict.fromkeys(target.name for target in relative):
        noise = measured.get(name, _USUAL_NOISE)
        source = "as last measured" if name in measured else "a guess: measure it with --aa"
        margin = math.expm1(statistics.margin(noise, gate.pairs))
        within = f"within {show(margin, Unit.FRACTION)}" if gate.pairs > 1 else "with no interval"
        assumed = f"at a noise of {show(noise, Unit.FRACTION)} ({source})"
        yield f"{name}: {gate.pairs} pairs give it {within}, {assumed}"


def _metrics(plan: Plan, model: preflight.Model | None) -> dict[str, float]:
    token_bytes = plan.kv_bytes_per_token or math.nan
    if model and not plan.kv_bytes_per_token and any(map(plan.storage, plan.arms)):
        with suppress(BadInput):
            token_bytes = preflight.geometry_of(model).kv_bytes_per_token(plan.kv_dtype)
    count = plan.cluster.count if plan.cluster else 1
    runs, seconds, writes = 0, 0.0, [(0.0, 0)]  # Bytes, and how many times.
    for gate in plan.gates:
        arms = [arm for name in list(plan.arms)[1:] for arm in plan.stack(name)[-2:]]
        rounds = gate.pairs if isinstance(gate, CompareGate) else 1
        if isinstance(gate, SoakGate):
            arms, seconds = [plan.soak_arm(gate)], seconds + gate.duration
        for probe in gate.probes.values() if isinstance(gate, ProbeGate | CompareGate) else []:
            times = rounds * len(arms) if isinstance(gate, CompareGate) else 1
            sizes = scales(count) if probe.kind == "storage" and gate.kind == "probe" else [count]
            seconds += times * len(sizes) * getattr(probe, "duration", 0)
            each = probe.bytes_written() if isinstance(probe, PathProbe) else 0
            writes += [(each * size, times) for size in sizes]
        for name in gate.workloads if isinstance(gate, CompareGate | SoakGate) else []:
            workload = plan.workloads[name]
            runs += rounds * len(arms) * len(workload.levels) * isinstance(gate, CompareGate)
            for storage in filter(None, map(plan.storage, arms)):
                writes.append((_new_tokens(workload) * token_bytes, rounds))
                if isinstance(workload, Restore):
                    times = rounds * len(workload.levels)
                    writes += [(2 * (each.device_cache or 0), times) for each in storage]
    metrics = {
        "plan.runs": runs,
        "plan.duration": _last_duration(plan) or seconds,
        "plan.bytes_written": sum(size * times for size, times in writes),
        "plan.disk_space": max(size for size, _ in writes),
    }
    known = not math.isnan(metrics["plan.bytes_written"])
    return metrics if known else {name: metrics[name] for name in ("plan.runs", "plan.duration")}


def _new_tokens(workload: AnyWorkload) -> float:
    if isinstance(workload, Restore):
        return workload.conversations * workload.input_tokens
    if isinstance(workload, Synthetic):
        longest = max(it.turns * spread(it.input_tokens).most for it in workload.shapes)
        return len(workload.levels) * workload.requests * longest
    return math.nan


def _last_duration(plan: Plan) -> float | None:
    digest = state.digest(plan)
    passed = [it for it in history.entries(plan) if (it.digest, it.verdict) == (digest, "pass")]
    return passed[-1].seconds if passed else None
