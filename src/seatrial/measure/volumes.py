"""What tells one filesystem from another, whichever node looks at it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from string import Template

from seatrial.evidence.storage import Volume
from seatrial.measure import devices

_DEVICE = re.compile(r"(?:/dev/|\b(?:UUID|LABEL)=)[^\s;&|'\"]+")
_MOUNT = re.compile(r"\bmount(?:[ \t]+(?!\d?>)[^\s;&|)]+)+")


def kernel(root: Path = Path("/")) -> str:
    """Containers on one machine share it, and with it each mounted filesystem's state."""
    return (root / "proc/sys/kernel/random/boot_id").read_text().strip()


def mounted(path: Path, root: Path = Path("/")) -> Volume:
    """What is there now, which for a folder yet to be made is what its parent is on."""
    folder = next(it for it in [path, *path.parents] if it.is_dir())
    device, read_only = devices.backing(folder, root), os.statvfs(folder).f_flag & os.ST_RDONLY
    block = root / "sys/dev/block" / device.id
    return _volume(block, device.filesystem, device.source, bool(read_only), root)


def everything(root: Path = Path("/")) -> dict[str, Volume]:
    """Every mount of a block device, by its point."""
    return {
        point: _volume(block, filesystem, source, "ro" in options.split(","), root)
        for point, number, filesystem, source, options in devices.mounts(root)
        if (block := root / "sys/dev/block" / number).exists()
    }


def intended(line: str, env: dict[str, str], root: Path = Path("/")) -> list[Volume]:
    """What a command would mount, as far as its own words and fstab show."""
    commands = _MOUNT.findall(Template(line).safe_substitute(os.environ | env))
    points = [command.split()[-1] for command in commands]
    found = []
    for command, point in zip(commands, points, strict=True):
        if points.count(point) > 1:  # It chooses between them, perhaps by node.
            continue
        named = [(device, "") for device in _DEVICE.findall(command)]
        for source, entry in named or _fstab(command, root):
            link = re.sub("^(UUID|LABEL)=", lambda it: f"/dev/disk/by-{it[1].lower()}/", source)
            block = root / "sys/class/block" / (root / link.lstrip("/")).resolve().name
            words = set(re.split(r"[\s,]", f"{command} {entry}"))
            kind = next(iter(words & {"gfs2", "ocfs2"}), "")
            if block.exists():
                found.append(_volume(block, kind, source, "ro" in words, root))
    return found


def _fstab(line: str, root: Path) -> Iterator[tuple[str, str]]:
    words = {word.rstrip("/") for word in re.split(r"[\s;&|'\"]+", line)}
    with suppress(FileNotFoundError):
        for entry in (root / "etc/fstab").read_text(errors="replace").splitlines():
            fields = entry.partition("#")[0].split()
            if len(fields) > 2 and (fields[1].rstrip("/") in words - {""} or "-a" in words):
                yield fields[0], entry


def _volume(block: Path, filesystem: str, source: str, read_only: bool, root: Path) -> Volume:
    volume = Volume(kernel(root), filesystem, source, read_only)
    if block.exists():
        block = block.resolve()
        links = root.glob("dev/disk/by-uuid/*")
        volume.id = next((it.name for it in links if it.resolve().name == block.name), None)
        volume.transports = sorted(devices.transports(block))
        volume.namespaces = sorted(set(_namespaces(block)))
    return volume


def _namespaces(block: Path, part: str = "") -> Iterator[str]:
    """The world-wide names of what lies below partitions, RAID and device mapper."""
    block = block.resolve()
    if (block / "partition").exists():
        block, part = block.parent, f" partition {(block / 'partition').read_text().strip()}"
    for below in block.glob("slaves/*"):
        yield from _namespaces(below, part)
    for name in ["wwid", "device/wwid"]:
        with suppress(OSError):
            yield (block / name).read_text().strip() + part
