"""What the kernel's files say of the machine. None of them needs root but PCI configuration."""

import json
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from seatrial.errors import BadInput
from seatrial.evidence.host import Disk, Drive, Host, Nic, PcieLink, RdmaPort
from seatrial.measure import devices
from seatrial.measure.host import pci
from seatrial.measure.tools import number, whole, word

FORMAT = 1
_DRIVERS = ["nvidia", "nvidia_fs", "nvidia_peermem", "amdgpu", "mlx5_core", "ice", "bnxt_en"]
_SECTOR = 512


class Tree:
    """Remembers all that it reads, so that a saved copy answers the same questions elsewhere."""

    def __init__(self, root: Path | None, seen: dict[str, Any], about: dict[str, Any]) -> None:
        self._root, self._seen, self.about = root, seen, about

    @classmethod
    def live(cls, root: Path, paths: Sequence[Path], versions: dict[str, str]) -> Self:
        about = {
            "name": platform.node(),
            "system": platform.platform(),
            "machine": platform.machine(),
            "cpu_count": len(os.sched_getaffinity(0)),
            "versions": {"kernel": platform.release(), **versions},
            "paths": {str(path): _backing(path, root) for path in paths},
        }
        return cls(root, {}, about)

    def dump(self) -> str:
        return json.dumps({"seatrial_sysfs": FORMAT, "about": self.about, "seen": self._seen})

    def text(self, path: str) -> str | None:
        return self._ask("text", path, lambda it: it.read_text(errors="replace").strip())

    def data(self, path: str) -> bytes:
        return bytes.fromhex(self._ask("data", path, lambda it: it.read_bytes().hex()) or "")

    def target(self, path: str) -> str | None:
        return self._ask("target", path, lambda it: str(it.resolve(strict=True)))

    def names(self, path: str) -> list[str]:
        found = self._ask("names", path, lambda it: "/".join(sorted(x.name for x in it.iterdir())))
        return found.split("/") if found else []

    def _ask(self, kind: str, path: str, read: Callable[[Path], str]) -> str | None:
        if self._root:
            try:
                self._seen[f"{kind} {path}"] = read(self._root / path)
            except OSError:
                return None
        found: str | None = self._seen.get(f"{kind} {path}")
        return found


def saved(value: Any) -> Host | None:
    if not (isinstance(value, dict) and "seatrial_sysfs" in value):
        return None
    if value["seatrial_sysfs"] != FORMAT:
        raise BadInput("a later Seatrial saved this. Upgrade to read it.")
    return read(Tree(None, value["seen"], value["about"]))


def read(tree: Tree) -> Host:
    cpu = re.search(r"model name\s*: (.*)", tree.text("proc/cpuinfo") or "")
    memory = re.search(r"MemTotal:(.*)", tree.text("proc/meminfo") or "")
    nodes, edac = "sys/devices/system/node", "sys/devices/system/edac/mc"
    errors = [whole(tree.text(f"{edac}/{it}/ue_count")) for it in tree.names(edac)]
    drivers = {name: tree.text(f"sys/module/{name}/version") for name in _DRIVERS}
    host = Host(
        name=tree.about["name"],
        system=tree.about["system"],
        cpu_model=cpu[1] if cpu else tree.about["machine"],
        cpu_count=tree.about["cpu_count"],
        memory=whole(memory and memory[1], 1024),
        memory_uncorrected=sum(filter(None, errors)) if set(errors) - {None} else None,
        numa={
            it[4:]: tree.text(f"{nodes}/{it}/cpulist") or ""
            for it in tree.names(nodes)
            if re.fullmatch(r"node\d+", it)
        }
        or None,
        paths=tree.about["paths"],
        versions=tree.about["versions"] | {name: it for name, it in drivers.items() if it},
    )
    if tree.names("sys"):  # A sandbox may have none, and then its silence proves nothing.
        host.links, host.nics, host.rdma = _links(tree), list(_nics(tree)), list(rdma(tree))
        host.drives, host.disks = list(_drives(tree)), list(_disks(tree))
    return host


def _links(tree: Tree) -> list[PcieLink]:
    functions = {}
    for name in tree.names("sys/bus/pci/devices"):
        at = f"sys/bus/pci/devices/{name}"
        kind, vendor = ((tree.text(f"{at}/{it}") or "")[2:6] for it in ("class", "vendor"))
        role = "" if tree.target(f"{at}/physfn") else pci.role(kind, vendor)
        if not role and kind != "0604":
            continue
        above = [it for it in (tree.target(at) or "").split("/")[:-1] if pci.ADDRESS.fullmatch(it)]
        node = whole(tree.text(f"{at}/numa_node"))
        grouped = tree.target(f"{at}/iommu_group")
        link = PcieLink(
            name,
            role,
            width=pci.lanes(tree.text(f"{at}/current_link_width")),
            max_width=pci.lanes(tree.text(f"{at}/max_link_width")),
            speed=number(tree.text(f"{at}/current_link_speed")),
            max_speed=number(tree.text(f"{at}/max_link_speed")),
            vendor=vendor,
            numa=None if node == -1 else node,
            above=above,
            iommu=tree.text(f"{at}/iommu_group/type") if grouped else "off",
        )
        switch_port = not role and len(above) >= 2
        acs = pci.redirects(tree.data(f"{at}/config")) if switch_port else None
        functions[name] = pci.Function(link, acs)
    return pci.links(functions)


def _physical(tree: Tree, folder: str) -> Iterator[str]:
    """A virtual function shares its parent's port, so one stands for it only where it is hidden."""
    names = tree.names(folder)
    seen = {tree.target(f"{folder}/{name}/device") for name in names}
    for name in names:
        if not (parent := tree.target(f"{folder}/{name}/device/physfn")) or parent not in seen:
            seen.add(parent)
            yield name


def _nics(tree: Tree) -> Iterator[Nic]:
    for name in _physical(tree, "sys/class/net"):
        at = f"sys/class/net/{name}"
        if not (device := tree.target(f"{at}/device")):
            continue  # Loopback, bridges and tunnels.
        speed, flags = number(tree.text(f"{at}/speed"), 1e6 / 8), tree.text(f"{at}/flags")
        ecn = [
            {tree.text(f"{at}/ecn/{side}/enable/{priority}") for side in ("roce_np", "roce_rp")}
            for priority in range(8)
        ]
        on = [priority for priority, sides in enumerate(ecn) if sides == {"1"}]
        yield Nic(
            name,
            address=next(filter(None, map(pci.address, reversed(device.split("/")))), None),
            enabled=bool(int(flags, 16) & 1) if flags else None,
            up=tree.text(f"{at}/carrier") == "1",
            speed=speed if speed and speed > 0 else None,
            mtu=whole(tree.text(f"{at}/mtu")),
            ecn=on if any(it != {None} for it in ecn) else None,
        )


def rdma(tree: Tree) -> Iterator[RdmaPort]:
    for name in _physical(tree, "sys/class/infiniband"):
        device = f"sys/class/infiniband/{name}"
        for port in tree.names(f"{device}/ports"):
            at = f"{device}/ports/{port}"
            state = tree.text(f"{at}/state")
            yield RdmaPort(
                f"{name}/{port}",
                up=state.endswith(": ACTIVE") if state else None,
                speed=number(tree.text(f"{at}/rate"), 1e9 / 8),
                link_layer=tree.text(f"{at}/link_layer"),
                firmware=word(tree.text(f"{device}/fw_ver")),
                nic=tree.text(f"{at}/gid_attrs/ndevs/0")
                or next(iter(tree.names(f"{device}/device/net")), None),
            )


def _drives(tree: Tree) -> Iterator[Drive]:
    for name in tree.names("sys/class/nvme"):
        at = f"sys/class/nvme/{name}"
        if tree.text(f"{at}/cntrltype") == "discovery":
            continue
        spaces = [it for it in tree.names(at) if re.fullmatch(r"nvme\d+(c\d+)?n\d+", it)]
        entries = whole(tree.text(f"{at}/sqsize"))
        yield Drive(
            name,
            model=word(tree.text(f"{at}/model")),
            firmware=word(tree.text(f"{at}/firmware_rev")),
            capacity=sum(whole(tree.text(f"{at}/{it}/size"), _SECTOR) or 0 for it in spaces)
            or None,
            transport=tree.text(f"{at}/transport"),
            address=tree.text(f"{at}/address"),
            subsystem=tree.text(f"{at}/subsysnqn"),
            state=tree.text(f"{at}/state"),
            queue_depth=entries and entries + 1,  # The kernel counts from zero.
        )


def _disks(tree: Tree) -> Iterator[Disk]:
    for name in tree.names("sys/block"):
        at = f"sys/block/{name}"
        if not name.startswith(("loop", "ram", "zram")):
            offered = tree.text(f"{at}/queue/scheduler")
            chosen = re.search(r"\[(.*)\]", offered or "")
            yield Disk(
                name,
                scheduler=chosen[1] if chosen else offered,
                queue_depth=whole(tree.text(f"{at}/queue/nr_requests")),
                members=tree.names(f"{at}/slaves") + tree.names(f"{at}/multipath"),
                raid=word(tree.text(f"{at}/md/level")),
                missing_members=whole(tree.text(f"{at}/md/degraded")),
            )


def _backing(path: Path, root: Path) -> str:
    device = devices.backing(path, root)
    block = root / "sys/dev/block" / device.id
    made_of = f", made of {', '.join(_leaves(block))}" if block.exists() else ""
    over = f", over {device.transport}" if device.transport else ""
    return f"{device.filesystem} on {device.source}{made_of}{over}"


def _leaves(block: Path) -> list[str]:
    block = block.resolve()
    disk = block.parent if (block / "partition").exists() else block
    below = sorted([*disk.glob("slaves/*"), *disk.glob("multipath/*")])
    return [name for member in below for name in _leaves(member)] or [disk.name]
