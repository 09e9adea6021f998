"""Rules for a plan that runs on several nodes."""

from collections.abc import Iterator

from seatrial.plan.probe import PathProbe
from seatrial.plan.probes import network
from seatrial.plan.schema import Plan
from seatrial.plan.values import Location, Problem, is_loopback
from seatrial.plan.workloads import Restore


def problems(plan: Plan) -> Iterator[Problem]:
    yield from _migrations(plan)
    count = plan.cluster.count if plan.cluster else 1
    for here, probe in plan.probes():
        if isinstance(probe, network.Settings) and not probe.host and count < 2:
            yield here, '"host" is missing. Only the nodes of a "cluster" are probed in pairs.'
        if probe.kind == "engine" and probe.nodes:
            yield (*here, "nodes"), 'the engine starts on "engine.nodes". Remove this.'
    if not plan.cluster:
        for here, _ in selections(plan):
            yield here, '"nodes" needs a "cluster" section.'
        return
    if plan.engine and len(set(map(is_loopback, plan.engine.url))) > 1:
        yield ("engine", "url"), "in a cluster, give loopback addresses or others, and not both."
    elif plan.cluster.senders and plan.engine and plan.engine.on_each_node:
        yield ("cluster", "senders"), "a loopback address is each node's own, so each sends to it."
    if count > 1:
        yield from _hooks(plan)
        yield from _paths(plan)


def selections(plan: Plan) -> Iterator[tuple[Location, list[str]]]:
    """Wherever the plan names some of its nodes."""
    parts: list[tuple[Location, object]] = [(("engine",), plan.engine), *plan.probes()]
    parts += [(("arms", name), arm) for name, arm in plan.arms.items()]
    parts += [(("gates", position), gate) for position, gate in enumerate(plan.gates)]
    for here, part in [*parts, *plan.disruptions()]:
        if nodes := getattr(part, "nodes", None):
            yield (*here, "nodes"), nodes
    if plan.cluster and plan.cluster.senders:
        yield ("cluster", "senders"), plan.cluster.senders


def _hooks(plan: Plan) -> Iterator[Problem]:
    message = (
        'say where this runs: "nodes: all", or their names. '
        "One ext4 or XFS filesystem mounted on several nodes is soon corrupt."
    )
    for name, arm in plan.arms.items():
        if (arm.apply or arm.check) and not arm.nodes:
            yield ("arms", name), message
    for here, disruption in plan.disruptions():
        if disruption.apply and not disruption.nodes:
            yield here, message
        if disruption.restart and disruption.nodes:
            yield (*here, "nodes"), 'a restart is on every node. For some, use "apply".'


def _paths(plan: Plan) -> Iterator[Problem]:
    paths: list[tuple[Location, str]] = [
        (("arms", name, "storage", position), storage.path)
        for name, arm in plan.arms.items()
        for position, storage in enumerate(arm.storage or [])
    ]
    paths += [(at, it.path) for at, it in plan.probes() if isinstance(it, PathProbe) and it.path]
    for here, path in paths:
        if not plan.sharing(path):
            yield (
                here,
                f'list {path} under "cluster.shared" if it is one filesystem that all nodes '
                'mount, or under "cluster.per_node" if each has its own.',
            )


def _migrations(plan: Plan) -> Iterator[Problem]:
    several = plan.cluster and plan.cluster.count > 1 and plan.engine and plan.engine.on_each_node
    for name, workload in plan.workloads.items():
        if not (isinstance(workload, Restore) and workload.migrate):
            continue
        here = ("workloads", name, "migrate")
        if not several:
            yield (
                here,
                'this needs a "cluster" with an engine on a loopback address of each node. '
                'Between other addresses, use "fill_on" and "wake_on".',
            )
        for arm in plan.arms if several else []:
            for storage in plan.storage(arm):
                if plan.sharing(storage.path) == "per_node":
                    yield (
                        here,
                        f'no other node can restore from {storage.path}, which arm "{arm}" '
                        "claims. A pool across nodes needs NFS, Lustre or a cluster filesystem.",
                    )
