"""Sources on this machine: the kernel's counters and log, and the cards."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.evidence.host import Accelerator
from seatrial.evidence.telemetry import Values
from seatrial.measure import kernel_log, tools
from seatrial.measure.host import capture, network, outputs, sysfs
from seatrial.measure.telemetry.source import Raw, Source

TIMEOUT = 10
COSTLY = 5
"""The period of a source that starts a process."""
_SECTOR = 512
_RDMA_WORD = 4
# As NVIDIA's, Broadcom's and Intel's drivers name them.
_PAUSES = re.compile(r"[rt]x_(?:prio\d_pause|pfc_ena_frames_pri\d|priority_\d_xoff\S*): (\d+)")


def sources(root: Path = Path("/")) -> Iterator[Source]:
    yield Source("host", partial(_host, root), derive=_ratios)
    yield Source("kernel", _KernelLog())
    ports = list(sysfs.rdma(sysfs.Tree(root, {}, {})))
    if ports:
        yield Source("rdma", partial(_rdma, root))
    if nics := sorted({it.nic for it in ports if it.nic and it.link_layer == "Ethernet"}):
        yield Source("pfc", partial(_pfc, nics), COSTLY)
    if any(root.glob("sys/class/powercap/intel-rapl:*")):
        yield Source("rapl", partial(_rapl, root))
    commands = capture.card_tools()
    if commands.pop("cards-nvml", None):
        yield Source("nvml", _Nvml())
    if commands:
        yield Source("cards", partial(_cards, commands, root), COSTLY)


def _host(root: Path) -> Raw:
    raw = Raw()
    with (root / "proc/stat").open() as file:
        ticks = [int(it) for it in file.readline().split()[1:9]]
    busy = sum(ticks) - ticks[3] - ticks[4]
    raw.counters |= {("cpu.use", ""): busy, ("cpu.all", ""): sum(ticks)}
    raw.counters["cpu.iowait", ""] = ticks[4]
    available = re.search(r"MemAvailable:(.*)", (root / "proc/meminfo").read_text())
    raw.gauges["memory.available", ""] = tools.number(available and available[1], 1024)
    for _, _, name, *fields in map(str.split, (root / "proc/diskstats").read_text().splitlines()):
        if fields[0] != "0" and _is_drive(root, name):
            reads, _, read, read_ms, writes, _, written, write_ms = map(int, fields[:8])
            raw.counters |= {
                ("disk.read_iops", name): reads,
                ("disk.write_iops", name): writes,
                ("disk.read_bandwidth", name): read * _SECTOR,
                ("disk.write_bandwidth", name): written * _SECTOR,
                ("disk.queue", name): int(fields[10]) / 1000,
                ("disk.latency", name): (read_ms + write_ms) / 1000,
            }
    for line in (root / "proc/net/dev").read_text().splitlines()[2:]:
        name, *fields = line.replace(":", " ").split()
        # Real ports only, since a bond or a bridge counts the same bytes again. A container's
        # one port is virtual too, and is called eth0.
        if name == "eth0" or (root / f"sys/class/net/{name}/device").exists():
            raw.counters["network.receive", name] = int(fields[0])
            raw.counters["network.transmit", name] = int(fields[8])
            raw.counters["network.drops", name] = sum(int(fields[it]) for it in (2, 3, 10, 11))
    return raw


def _is_drive(root: Path, name: str) -> bool:
    """Not a partition, a RAID set or one path of several, which would count the bytes again."""
    stacked = re.match(r"md|dm-|loop|z?ram|nvme\d+c\d+n", name)
    return not stacked and (root / f"sys/block/{name}").exists()


def _ratios(values: Values) -> None:
    whole = values.pop("cpu.all", {}).get("")
    for name in ["cpu.use", "cpu.iowait"]:
        if (part := values.pop(name, None)) and whole:
            values[name] = {"": min(part[""] / whole, 1)}
    waits, kinds = values.pop("disk.latency", {}), ["disk.read_iops", "disk.write_iops"]
    for disk, waited in waits.items() if all(it in values for it in kinds) else []:
        if requests := sum(values[kind][disk] for kind in kinds):
            values.setdefault("disk.latency", {})[disk] = waited / requests


def _rdma(root: Path) -> Raw:
    raw = Raw()
    for port in root.glob("sys/class/infiniband/*/ports/*"):
        name = f"{port.parents[1].name}/{port.name}"
        for signal, file, scale in [
            ("rdma.receive", "counters/port_rcv_data", _RDMA_WORD),
            ("rdma.transmit", "counters/port_xmit_data", _RDMA_WORD),
            ("rdma.congestion", "hw_counters/rp_cnp_handled", 1),
        ]:
            with suppress(OSError, ValueError):  # Drivers differ in which they keep.
                raw.counters[signal, name] = int((port / file).read_text()) * scale
        if (total := network.resends(port)) is not None:
            raw.counters["rdma.retransmits", name] = total
    return raw


def _pfc(nics: list[str]) -> Raw:
    raw, ethtool = Raw(), tools.require("ethtool", "ethtool", {})
    for nic in nics:
        if counts := _PAUSES.findall(tools.run([ethtool, "-S", nic], TIMEOUT).require("ethtool")):
            raw.counters["pfc.pauses", nic] = sum(map(int, counts))
    if not raw.counters:
        raise BadInput("ethtool -S shows no PFC counter that Seatrial knows")
    return raw


def _rapl(root: Path) -> Raw:
    """Cores lie within a package and packages within psys, so neither is added."""
    raw = Raw()
    for zone in root.glob("sys/class/powercap/intel-rapl:*"):
        if (kind := (zone / "name").read_text().strip()).startswith(("package", "dram")):
            key = "cpu.power", f"{kind}:{zone.name.partition(':')[2]}"
            raw.counters[key] = int((zone / "energy_uj").read_text()) / 1e6
            raw.wraps[key] = int((zone / "max_energy_range_uj").read_text()) / 1e6
    return raw


class _KernelLog:
    def __init__(self) -> None:
        self._count, self._started = 0, False

    def __call__(self) -> Raw:
        if (lines := kernel_log.new_lines()) is None:
            raise BadInput(f"{kernel_log.KMSG} cannot be read, or has wrapped")
        # The first reading is all that came before the trial.
        faults = [line.message for line in lines if line.is_fault and self._started]
        self._count, self._started = self._count + len(faults), True
        return Raw(counters={("kernel.faults", ""): self._count}, faults=faults[:100])


def _gauges(cards: list[Accelerator]) -> Raw:
    """A fact that one card lacks is unknown, but for power: two chips may share a meter."""
    raw = Raw()
    for fact in ["use", "memory_used", "temperature", "ecc_uncorrected", "power"]:
        found = {
            (f"accelerators.{fact}", f"{it.vendor} {it.id}"): getattr(it, fact) for it in cards
        }
        if fact == "power" or None not in found.values():
            raw.gauges |= found
    return raw


def _cards(commands: dict[str, list[str]], root: Path) -> Raw:
    host = outputs.cards(commands, TIMEOUT, root)
    if not host.accelerators:
        raise BadInput("; ".join(host.unread.values()))
    return _gauges(host.accelerators)


class _Nvml:
    def __init__(self) -> None:
        self._started = False

    def __call__(self) -> Raw:
        import pynvml

        from seatrial.measure.host import nvml

        if not self._started:
            pynvml.nvmlInit()
            self._started = True
        handles = nvml.handles()
        raw = _gauges([nvml.card(*it) for it in enumerate(handles)])
        for index, handle in enumerate(handles):
            for way, rate in zip(["receive", "transmit"], nvml.pcie_traffic(handle), strict=True):
                raw.gauges[f"accelerators.pcie_{way}", f"NVIDIA {index}"] = rate
        return raw
