"""The machine's inventory. What cannot be read is unknown, never zero."""

import csv
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from seatrial.evidence.host import Accelerator, Host, PcieLink

_ROLES = {
    "0x0302": "accelerator",
    "0x0380": "accelerator",
    "0x0b40": "accelerator",
    "0x1200": "accelerator",
    "0x0108": "NVMe drive",
    "0x0200": "network card",
    "0x0207": "network card",
}
_DISPLAY_CLASS, _GPU_VENDORS = "0x0300", {"0x10de", "0x1002"}
_PACKAGES = ["seatrial", "numpy", "scipy", "tokenizers", "torch", "transformers", "vllm", "lmcache"]


def inspect(sysfs: Path = Path("/sys")) -> Host:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return Host(
        name=platform.node(),
        system=platform.platform(),
        cpu_model=cpu[1] if cpu else platform.machine(),
        cpu_count=len(os.sched_getaffinity(0)),
        memory=psutil.virtual_memory().total,
        accelerators=_accelerators(sysfs),
        links=list(_links(sysfs)),
    )


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def snapshot() -> dict[str, str]:
    """The kernel's counters, for whoever must work out why a gate did not pass."""
    found = {}
    for name in ["diskstats", "meminfo", "loadavg", "net/dev", "pressure/io", "pressure/cpu"]:
        with suppress(OSError):
            found[name.replace("/", "-")] = Path("/proc", name).read_text()
    return found


def _accelerators(sysfs: Path) -> list[Accelerator] | None:
    query = ["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, timeout=30, check=True
        )
        return [
            Accelerator(model, int(mebibytes) << 20 if mebibytes.isdigit() else None, driver)
            for model, mebibytes, driver in csv.reader(
                answer.stdout.splitlines(), skipinitialspace=True
            )
        ]
    except FileNotFoundError:
        return None if any(role == "accelerator" for _, role in _devices(sysfs)) else []
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _devices(sysfs: Path) -> Iterator[tuple[Path, str]]:
    for device in sorted(sysfs.glob("bus/pci/devices/*")):
        kind, vendor = ((device / name).read_text()[:6] for name in ("class", "vendor"))
        if kind == _DISPLAY_CLASS and vendor in _GPU_VENDORS:
            yield device, "accelerator"
        elif kind in _ROLES:
            yield device, _ROLES[kind]


def _links(sysfs: Path) -> Iterator[PcieLink]:
    for device, role in _devices(sysfs):
        with suppress(OSError, ValueError):
            width, most = (
                int((device / f"{it}_link_width").read_text()) for it in ("current", "max")
            )
            if width > 0 and most <= 32:  # Virtual functions report 0, and some devices 255.
                yield PcieLink(device.name, role, width, most)
