"""Which device backs a path, and how much has physically been read from it."""

import math
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from seatrial.errors import BadInput
from seatrial.evidence.storage import Device, Reads

_IN_MEMORY = {"tmpfs", "ramfs", "devtmpfs", "hugetlbfs"}
_SECTOR = 512  # In the kernel's counters, whatever the device's own.


def nearest_folder(path: Path) -> Path:
    """An engine may make its own folder, but a missing parent is a disk that isn't mounted."""
    if not path.parent.is_dir():
        raise BadInput(f"{path.parent} is not a folder. Create or mount it.")
    return path if path.exists() else path.parent


def backing(path: Path, root: Path = Path("/")) -> Device:
    """`root` is where /proc and /sys are found."""
    if not path.is_dir():
        raise BadInput(f"{path} is not a folder. Create or mount it.")
    number, filesystem, source, options = _mount(path.resolve(), root)
    if filesystem in _IN_MEMORY:
        return Device(number, source, filesystem, "memory", "none")
    if filesystem.startswith("nfs"):
        protocol = re.search(r"\bproto=([a-z]+)", options)
        return Device(number, source, filesystem, protocol and protocol[1], "nfs")
    block = root / "sys/dev/block" / number
    if not (block / "stat").exists():
        return Device(number, source, filesystem, None, "process")
    transport = "+".join(sorted(transports(block))) or None
    return Device(
        number, source, filesystem, transport, "none" if transport == "memory" else "device"
    )


def below(path: Path) -> Device:
    """What backs a folder that an engine may have yet to make."""
    return backing(nearest_folder(path))


def mounts(root: Path) -> Iterator[tuple[str, str, str, str, str]]:
    """Each one's point, device number, filesystem, source and options."""
    for line in (root / "proc/self/mountinfo").read_text(errors="surrogateescape").splitlines():
        before, _, after = line.partition(" - ")
        fields, (filesystem, source, options) = before.split(" "), after.split(" ")[:3]
        number, source = fields[2], _unescape(source)
        with suppress(OSError):  # Btrfs mounts have a number of their own, not their device's.
            anonymous = number.startswith("0:") and source.startswith("/dev/")
            if anonymous and stat.S_ISBLK((node := Path(source).stat()).st_mode):
                number = f"{os.major(node.st_rdev)}:{os.minor(node.st_rdev)}"
        yield _unescape(fields[4]), number, filesystem, source, options


def _mount(path: Path, root: Path) -> tuple[str, str, str, str]:
    """The deepest mount over the path. Of two on one point, the later hides the earlier."""
    over = [("", "0:0", "unknown", "unknown", "")]
    over += (mount for mount in mounts(root) if path.is_relative_to(mount[0]))
    return max(reversed(over), key=lambda mount: len(mount[0]))[1:]


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def transports(block: Path) -> set[str]:
    """Follows partitions, RAID, device mapper and multipath down to the hardware."""
    block = block.resolve()
    if (block / "partition").exists():
        block = block.parent
    if below := [*block.glob("slaves/*"), *block.glob("multipath/*")]:
        return set().union(*map(transports, below))
    if named := [*block.glob("device/transport"), *block.glob("device/nvme*/transport")]:
        return {path.read_text().strip() for path in named}
    if block.name.startswith(("zram", "ram")):
        return {"memory"}
    marks = {"loop": "loop", "virtio": "virtio", "session": "iscsi", "rport": "fc", "ata": "sata"}
    marks |= {"rbd": "rbd", "nbd": "nbd", "drbd": "drbd"}
    return {name for mark, name in marks.items() if re.search(rf"/{mark}-?\d", str(block))}


def counters(
    devices: dict[str, Device], pids: Iterable[int] | None, root: Path = Path("/")
) -> Reads:
    """Running totals. The top-level device counts a read once, whatever RAID lies below."""
    by_device = {}
    for device in devices.values():
        if device.counters == "device":
            fields = (root / "sys/dev/block" / device.id / "stat").read_text().split()
            by_device[device.id] = int(fields[2]) * _SECTOR
        elif device.counters == "nfs" and (size := _nfs_read_bytes(device, root)) is not None:
            by_device[device.id] = size
    return Reads(devices, by_device, None if pids is None else _process_read_bytes(pids))


def since(before: Reads, after: Reads) -> Reads:
    by_device = {
        key: max(0, total - before.by_device[key])
        for key, total in after.by_device.items()
        if key in before.by_device
    }
    if before.by_engine is None or after.by_engine is None:
        return Reads(after.devices, by_device, None)
    return Reads(after.devices, by_device, max(0, after.by_engine - before.by_engine))


def total(by_node: Mapping[str, Reads]) -> Reads:
    """As one machine's, under the first node's names for the devices."""
    by_device: Counter[str] = Counter()
    nodes, by_engine = list(by_node.values()), list[float]()
    for reads in nodes:
        ids = {device.id: nodes[0].devices[path].id for path, device in reads.devices.items()}
        for own, size in reads.by_device.items():
            by_device[ids[own]] += size
        # What one node's engine read elsewhere must not vouch for another's device.
        counted = all(it.counters != "process" for it in reads.devices.values())
        most = sum(reads.by_device.values()) if counted else math.inf
        by_engine += [] if reads.by_engine is None else [min(reads.by_engine, most)]
    known = len(by_engine) == len(nodes)
    return Reads(nodes[0].devices, dict(by_device), int(sum(by_engine)) if known else None)


def _nfs_read_bytes(device: Device, root: Path) -> int | None:
    """The fifth of a mount's byte counts is what came from the server."""
    for section in (root / "proc/self/mountstats").read_text().split("device ")[1:]:
        totals = re.search(r"^\s*bytes:((?:\s+\d+){5})", section, re.M)
        if totals and _unescape(section.split(" ")[0]) == device.source:
            return int(totals[1].split()[4])
    return None


def _process_read_bytes(pids: Iterable[int]) -> int | None:
    total = 0
    for pid in pids:
        try:
            total += psutil.Process(pid).io_counters().read_bytes
        except psutil.NoSuchProcess:
            continue
        except (psutil.Error, AttributeError):  # Another user's, or a kernel that keeps no count.
            return None
    return total
