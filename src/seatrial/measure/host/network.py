"""RDMA ports: their counters, and what ibstat, ibstatus, rdma link, mlnx_qos and dcb print."""

import re
from pathlib import Path

from seatrial.evidence.host import Host, Nic, RdmaPort
from seatrial.measure.tools import number

# What makes an RDMA sender go back and send again.
_RESENDS = ["local_ack_timeout_err", "packet_seq_err", "implied_nak_seq_err", "roce_adp_retrans"]


def resends(port: Path) -> int | None:
    paths = [path for name in _RESENDS if (path := port / "hw_counters" / name).exists()]
    return sum(int(path.read_text()) for path in paths) if paths else None


def ibstat(text: str) -> Host | None:
    ports: list[RdmaPort] = []
    device, firmware = "", None
    for line in map(str.strip, text.splitlines()):
        key, _, value = (it.strip() for it in line.partition(":"))
        if match := re.fullmatch(r"CA '(.*)'", line):
            device, firmware = match[1], None
        elif match := re.match(r"Infiniband device '(.*)' port (\d+)", line):
            ports.append(RdmaPort(f"{match[1]}/{match[2]}"))
        elif device and (match := re.fullmatch(r"Port (\d+):", line)):
            ports.append(RdmaPort(f"{device}/{match[1]}", firmware=firmware))
        elif key == "Firmware version":
            firmware = value
        elif ports and key.lower() == "state":
            ports[-1].up = value.lower().split()[-1:] == ["active"]
        elif ports and key.lower() == "rate":
            ports[-1].speed = number(value, 1e9 / 8)
        elif ports and key in ("Link layer", "link_layer"):
            ports[-1].link_layer = value
    return Host(rdma=ports) if ports else None


def rdma_link(text: str) -> Host | None:
    lines = re.findall(r"^[ \t]*link (\S+/\d+) .*?\bstate (\w+)(?:.* netdev (\S+))?", text, re.M)
    ports = [RdmaPort(name, state == "ACTIVE", nic=nic or None) for name, state, nic in lines]
    return Host(rdma=ports) if ports else None


def pfc(text: str, name: str) -> Host | None:
    if match := re.search(r"PFC configuration:.*\n.*\n\s*enabled((?:[ \t]+[01]){8})", text):
        on = [at for at, flag in enumerate(match[1].split()) if flag == "1"]
    elif match := re.search(r"prio-pfc (.*)", text):
        on = [int(it) for it in re.findall(r"(\d):on", match[1])]
    else:
        return None
    return Host(nics=[Nic(name.removeprefix("pfc-"), pfc=on)])
