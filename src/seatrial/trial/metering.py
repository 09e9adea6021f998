"""Keeps a trial in step with its power readings, which another process writes."""

import time
from collections.abc import Callable, Collection

from seatrial.errors import BadInput
from seatrial.evidence.telemetry import Sample
from seatrial.judge import readings
from seatrial.metrics import Metric
from seatrial.metrics.cost import CARDS, MONEY, PLATFORM
from seatrial.plan.schema import CompareGate, Plan
from seatrial.plan.targets import targets
from seatrial.trial.context import Context

PATIENCE = 20
"""Seconds: time for a slow source to answer, or to be marked as silent."""
_MAY_GIVE_POWER = ("meter", "ipmi", "redfish", "nvml", "cards", "prometheus.")


def require(context: Context) -> None:
    """Refuses, before the first gate, criteria that need power which is not being read."""
    plan, nodes = context.plan, context.environment.nodes
    needed: dict[tuple[str, str], Metric] = {}
    for metric in _required(plan):
        paid = metric in MONEY and plan.cost.pays_for_power(plan.cost.items(list(plan.arms)))
        if metric == CARDS:
            needed |= {("accelerators.power", node): metric for node in nodes or [""]}
        elif paid or metric in PLATFORM:
            if not (meters := readings.meters(plan, nodes)):
                raise BadInput(
                    f'"{metric.name}" needs the power of every server with an engine. "redfish" '
                    'reads one, and "ipmi" a cluster\'s nodes, or this machine if the engine has a '
                    'loopback address. Give "telemetry.power" a "command" that meters them all.'
                )
            for source, name in meters.items():
                machines = [""] if source == "meter" else nodes or [""]
                needed |= {(name, node): metric for node in machines}

    def heard(newest: Collection[Sample]) -> bool:
        for sample in newest:
            for name in sample.values:
                needed.pop((name, sample.node), None)
        return not needed

    newest = _wait(context, heard) if needed else []
    for (name, node), metric in needed.items():
        causes = [f"{it.source}: {it.gap}." for it in newest if it.gap and it.source != "kernel"]
        where = f" on {node}" if node else ""
        way_out = "Give it a source, or remove the criterion."
        raise BadInput(
            " ".join([f'"{metric.name}" needs {name}, which is not read{where}.', *causes, way_out])
        )


def catch_up(context: Context) -> None:
    """Until all power read so far is on disk, so that the judge now sees what `verify` will."""
    now = context.clocks.now() + 0.1

    def written(newest: Collection[Sample]) -> bool:
        # A node's readings are written in order, so any later one shows that the rest are there.
        due = {it.node for it in newest if it.source.startswith(_MAY_GIVE_POWER)}
        return due <= {it.node for it in newest if it.at >= now}

    _wait(context, written)


def _required(plan: Plan) -> set[Metric]:
    return {
        target.metric
        for gate in plan.gates
        for texts in [
            gate.require,
            *(gate.require_for.values() if isinstance(gate, CompareGate) else []),
        ]
        for text in texts
        for target in targets(plan, gate, text)
    }


def _wait(context: Context, done: Callable[[Collection[Sample]], bool]) -> Collection[Sample]:
    deadline = time.monotonic() + PATIENCE
    while not done(newest := context.monitor.newest()) and time.monotonic() < deadline:
        time.sleep(0.2)
        context.monitor.collect(now=True)
    return newest
