"""Rules on network and RDMA ports."""

from seatrial.evidence.host import Host, Nic
from seatrial.judge.audit.finding import Finding, Findings, unchecked
from seatrial.phrase import Phrase

_FAST = 25e9 / 8
_LEAST_MTU = 4200  # RoCE's largest packet carries 4096 bytes, and its headers.


def ports(host: Host) -> Findings:
    """A port that nobody switched on is spare, and no fault."""
    nics = {nic.name: nic for nic in host.nics or []}
    fix = Phrase("Check its cable and the switch. If it is spare, set it down with ip link.")
    for port in host.rdma or []:
        spare = port.nic in nics and nics[port.nic].enabled is False
        if port.up is False:
            unused = spare and port.link_layer == "Ethernet"
            yield Finding(
                "warn" if unused else "fail",
                Phrase("RDMA port {port} is down.", port=port.name),
                fix,
            )
    for name in sorted(nics.keys() - {port.nic for port in host.rdma or [] if port.up is False}):
        if nics[name].enabled and nics[name].up is False:
            yield Finding(
                "fail", Phrase("Port {port} is switched on, and has no link.", port=name), fix
            )
    yield from unchecked(Phrase("The state"), [it.name for it in host.rdma or [] if it.up is None])


def mtu(host: Host) -> Findings:
    infiniband = {port.nic for port in host.rdma or [] if port.link_layer == "InfiniBand"}
    fast = [it for it in host.nics or [] if (it.speed or 0) >= _FAST and it.name not in infiniband]
    for nic in fast:
        if nic.mtu and nic.mtu < _LEAST_MTU:
            fix = Phrase("Set 9000 here, on the switches and on the array.")
            yield Finding(
                "warn", Phrase("Port {port} has an MTU of {mtu}.", port=nic.name, mtu=nic.mtu), fix
            )
    silent = [it.name for it in host.nics or [] if it.mtu is None]
    yield from unchecked(Phrase("The MTU"), silent)


def _roce(host: Host) -> list[Nic]:
    nics = {nic.name: nic for nic in host.nics or []}
    return [
        nics.get(port.nic or "", Nic(port.name))
        for port in host.rdma or []
        if port.up and port.link_layer != "InfiniBand"
    ]


def pfc(host: Host) -> Findings:
    for nic in _roce(host):
        if nic.pfc == []:
            fix = Phrase(
                "Switch PFC on for RoCE's priority, here and on the switches, or rely on ECN."
            )
            yield Finding(
                "warn",
                Phrase("RoCE port {port} has PFC off on every priority.", port=nic.name),
                fix,
            )
    silent = [nic.name for nic in _roce(host) if nic.pfc is None]
    yield from unchecked("PFC", silent, Phrase("Install mlnx_qos, or dcb from iproute2."))


def ecn(host: Host) -> Findings:
    for nic in _roce(host):
        if nic.ecn is not None and not (nic.ecn and set(nic.pfc or []) <= set(nic.ecn)):
            yield Finding(
                "warn",
                Phrase(
                    "RoCE port {port} has DCQCN on priorities {ecn}, and PFC on {pfc}.",
                    port=nic.name,
                    ecn=nic.ecn,
                    pfc=nic.pfc,
                ),
                Phrase(
                    "Write 1 to /sys/class/net/{port}/ecn/roce_[nr]p/enable/PRIORITY.",
                    port=nic.name,
                ),
            )
    silent = [nic.name for nic in _roce(host) if nic.ecn is None]
    yield from unchecked(
        "ECN", silent, Phrase("Only NVIDIA's own driver shows it. Use the NIC's tool.")
    )
