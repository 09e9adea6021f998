"""Runs a probe: on one machine, on several with a common start, or between pairs of them."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from msgspec import structs

from seatrial.errors import BadInput
from seatrial.evidence.probes import ProbeResult
from seatrial.evidence.records import Probed, Turn
from seatrial.judge import scaling
from seatrial.measure import devices, probes
from seatrial.measure.probes import Place, network
from seatrial.nodes import Command, Service, last_lines
from seatrial.plan.cluster import rounds, scales
from seatrial.plan.probe import PathProbe, Probe
from seatrial.plan.probes.network import Settings as Network
from seatrial.trial import mounts
from seatrial.trial.context import Context
from seatrial.trial.station import Station, Stations, keeping
from seatrial.units import show

_SERVER_SECONDS = 30


def run(context: Context, turn: Turn, name: str, probe: Probe) -> None:
    nodes, where = context.nodes(probe.nodes), place(context, probe, turn.arm)
    if isinstance(probe, Network):
        measure = _in_turn if probe.host else _in_pairs
        record(context, probe, list(measure(nodes, turn, name, probe, where)))
        return
    shared = False
    if isinstance(probe, PathProbe):
        given = context.plan.probe_path(probe, turn.arm)
        shared = context.plan.sharing(given) == "shared"
        mounts.before_writing(context, given, nodes)
    swept = probe.kind == "storage" and not turn.candidate
    for size in scales(len(nodes.names)) if swept else [len(nodes.names)]:
        # Together they outrun the one cache of a shared filesystem.
        cache = where.device_cache and -(-where.device_cache // (size if shared and swept else 1))
        error = context.clocks.set()
        results = _together(
            context, nodes.only(nodes.names[:size]), probe, replace(where, device_cache=cache)
        )
        found = [
            Probed(turn, name, result, where.device_cache, node, size, clock_error=error)
            for node, result in results.items()
        ]
        record(context, probe, found)


def place(context: Context, probe: Probe, arm: str) -> Place:
    plan = context.plan
    if not isinstance(probe, PathProbe):
        return Place(context.folder, env=plan.env(arm))
    given = plan.probe_path(probe, arm)
    path = context.path(given)
    if not probe.path:  # The engine may not yet have made its folder.
        found = context.nodes(probe.nodes).call(devices.nearest_folder, path)
        path = min(found.values())
    return Place(context.folder, path, plan.device_cache(given, arm), plan.env(arm))


def record(context: Context, probe: Probe, found: list[Probed]) -> None:
    context.rundir.record(*found)
    context.monitor.collect(now=True)
    first, values = found[0], scaling.worst(probe.catalogue(), scaling.by_node(found))
    among = f", the worst of {first.together}" * (first.together > 1)
    for metric in probe.catalogue().usual[:1]:
        value = show(values.get(metric.name), metric.unit)
        context.progress(f'  {first.name}.{metric.name} on "{first.turn.arm}": {value}{among}')


def _together(
    context: Context, nodes: Stations, probe: Probe, where: Place
) -> dict[str, ProbeResult]:
    """Each timed stretch starts at one moment, once every node has finished the last."""
    with keeping(nodes, "probe"):
        nodes.ask(_prepare, probe, where)
        while True:
            answers = nodes.ask(_go_on, context.clocks.soon())
            if all(answers.values()):
                return {node: result for node, result in answers.items() if result}


def _prepare(station: Station, probe: Probe, where: Place) -> None:
    station.keep("probe", closing(probes.steps(probe, replace(where, env=where.env | station.env))))


def _go_on(station: Station, moment: float) -> ProbeResult | None:
    station.sleep_until(moment)
    result: ProbeResult | None = next(station.kept["probe"])
    if result:
        zero, result.output = station.zero, station.redact(result.output)
        result.spans = {name: (it[0] - zero, it[1] - zero) for name, it in result.spans.items()}
    return result


def _in_turn(
    nodes: Stations, turn: Turn, name: str, probe: Network, where: Place
) -> Iterator[Probed]:
    """An iperf3 server takes one client at a time."""
    for node in nodes.names:
        result = nodes.only([node]).one(probes.run, probe, where)
        yield Probed(turn, name, result, node=node, together=len(nodes.names))


def _in_pairs(
    nodes: Stations, turn: Turn, name: str, probe: Network, where: Place
) -> Iterator[Probed]:
    addresses = nodes.ask(_address, probe.interface)
    for peers in rounds(nodes.names):
        receivers = nodes.only(peers.values())
        orders = {
            node: (probe.model_copy(update={"host": addresses[peer]}), where)
            for node, peer in peers.items()
        }
        with keeping(receivers, "server"):
            receivers.ask(_listen, probe, where)
            results = nodes.ask_each(_send, orders)
        for node, result in results.items():
            yield Probed(turn, name, result, None, node, len(nodes.names), peers[node])


def _address(station: Station, interface: str | None) -> str:
    return network.address_of(interface) if interface else station.address


@contextmanager
def _serving(station: Station, command: Command) -> Iterator[Service]:
    server = station.start(command)
    try:
        yield server
    finally:
        server.stop(grace=1)


def _listen(station: Station, probe: Network, where: Place) -> None:
    line = shlex.join(network.server(probe, where, _address(station, probe.interface)))
    station.keep("server", _serving(station, Command(f"exec {line}", where.folder, where.env)))
    server, deadline = station.kept["server"], time.monotonic() + _SERVER_SECONDS
    while not network.is_waiting(server.pids()):
        if server.status() is not None or time.monotonic() > deadline:
            raise BadInput(f'"{line}" did not start.{last_lines(server.output())}')
        time.sleep(0.02)


def _send(_: Station, order: tuple[Network, Place]) -> ProbeResult:
    """Without the tool's output, which for a thousand nodes would be over 100 MB."""
    return structs.replace(probes.run(*order), output="")
