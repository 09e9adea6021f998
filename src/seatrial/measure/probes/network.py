"""Bandwidth to a server on another machine: iperf3 for TCP, ib_write_bw for RDMA."""

import math
import re
import shlex
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from seatrial.errors import BadInput
from seatrial.evidence.probes import ProbeResult
from seatrial.measure import tools
from seatrial.measure.host.network import resends
from seatrial.measure.probes import Place
from seatrial.plan.probes.network import Settings

_GRACE = 30
_PERFTEST_UNITS = {"Gb/sec": 1e9 / 8, "MB/sec": 1 << 20, "MiB/sec": 1 << 20}


def check(settings: Settings, place: Place) -> None:
    _tool(settings, place)


def _tool(settings: Settings, place: Place) -> str:
    name, package = ("ib_write_bw", "perftest") if settings.device else ("iperf3", "iperf3")
    return tools.require(name, package, place.env)


def run(settings: Settings, place: Place) -> ProbeResult:
    return _rdma(settings, place) if settings.device else _tcp(settings, place)


def server(settings: Settings, place: Place, address: str) -> list[str]:
    """For one client, after which it ends."""
    if settings.device:
        return [_tool(settings, place), "-d", settings.device, *_perftest_options(settings)]
    return [_tool(settings, place), "-s", "-1", "-B", address, "-p", str(settings.port or 5201)]


def is_waiting(pids: list[int]) -> bool:
    """Without connecting, which would use up its one client."""
    with suppress(psutil.Error):
        sockets = (it for pid in pids for it in psutil.Process(pid).net_connections("tcp"))
        return any(it.status == psutil.CONN_LISTEN for it in sockets)
    return False


def address_of(interface: str) -> str:
    for found in psutil.net_if_addrs().get(interface, []):
        if found.family == socket.AF_INET:
            return found.address
    raise BadInput(f'No interface named "{interface}" has an IPv4 address.')


def _tcp(settings: Settings, place: Place) -> ProbeResult:
    seconds, port = math.ceil(settings.duration), settings.port or 5201
    options = f"-p {port} -P {settings.streams} -t {seconds} --json --connect-timeout 5000"
    command = [_tool(settings, place), "-c", str(settings.host), *options.split()]
    printed = tools.run(command + ["-R"] * settings.reverse, seconds + _GRACE, env=place.env)
    way_out = f'Is "iperf3 -s -p {port}" running on {settings.host}?'
    report = tools.json_in(printed.out)
    if isinstance(report, dict) and "error" in report:
        raise BadInput(f"iperf3: {report['error']}. {way_out}")
    values = iperf3(printed.require("iperf3", way_out))
    own = {it.address for nic in psutil.net_if_addrs().values() for it in nic}
    peers = {it["remote_host"] for it in report["start"]["connected"]}
    if peers & own or any(peer.startswith("127.") for peer in peers):
        # Loopback outruns any limit that was meant for a link.
        raise BadInput(f"{settings.host} is this machine, so no link was crossed. Name another.")
    return ProbeResult("iperf3", values, output=printed.out)


def iperf3(text: str) -> dict[str, float]:
    """What arrived, since what was sent includes what still sat in buffers."""
    try:
        end = tools.json_in(text)["end"]
        values = {"bandwidth": end["sum_received"]["bits_per_second"] / 8}
        if "retransmits" in end["sum_sent"]:
            values["retransmits"] = end["sum_sent"]["retransmits"]
    except (LookupError, TypeError, OverflowError) as error:
        raise BadInput("iperf3 printed no result of a TCP test.") from error
    return values


def _perftest_options(settings: Settings) -> list[str]:
    """Both ends must be given the same."""
    seconds, port = max(math.ceil(settings.duration), 2), settings.port or 18515
    return f"-p {port} -q {settings.streams} -D {seconds} -F --report_gbits".split()


def _rdma(settings: Settings, place: Place) -> ProbeResult:
    options = _perftest_options(settings)
    device = Path("/sys/class/infiniband", settings.device or "")
    command = [_tool(settings, place), "-d", device.name, *options, str(settings.host)]
    before = resends(device / "ports/1")
    printed = tools.run(command, settings.duration + _GRACE, env=place.env)
    theirs = shlex.join(["ib_write_bw", "-d", "DEVICE", *options])
    way_out = f'Is "{theirs}" running on {settings.host}? It ends after each probe.'
    values = {"bandwidth": ib_write_bw(printed.require("ib_write_bw", way_out))}
    if _port(printed.out, "local") & _port(printed.out, "remote"):
        # The adapter then turns the traffic round itself.
        raise BadInput(f"{settings.host} is this same port, so no link was crossed. Name another.")
    if (
        before is not None
        and (after := resends(device / "ports/1")) is not None
        and after >= before
    ):
        values["retransmits"] = after - before
    return ProbeResult("ib_write_bw", values, output=printed.out)


def _port(text: str, side: str) -> set[tuple[str, str]]:
    """Its LID and GID. RoCE has a LID of zero, and InfiniBand need not print a GID."""
    found = re.findall(rf"{side} address: LID (\w+).*(?:\s+GID: (\S+))?", text)
    return {(lid, gid) for lid, gid in found if gid or lid != "0000"}


def ib_write_bw(text: str) -> float:
    """The average at the largest message."""
    unit = re.search(r"BW average\[(.*?)\]", text)
    rows = re.findall(r"^ *(\d{1,20})\s+\d+\s+[\d.]+\s+(\d{1,20}\.\d+)\s+[\d.]+", text, re.M)
    if not (unit and unit[1] in _PERFTEST_UNITS and rows):
        raise BadInput("ib_write_bw printed no result that Seatrial can read.")
    return float(max(rows, key=lambda row: int(row[0]))[1]) * _PERFTEST_UNITS[unit[1]]
