"""Gathers raw output: from this machine, or from where it was saved."""

import json
import platform
import re
import shlex
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.measure import tools
from seatrial.measure.host import sysfs, tables

TIMEOUT = 30
_MOST_FILES = 1000
_FAILURES = "failures.json"
_PACKAGES = ["seatrial", "numpy", "scipy", "tokenizers", "torch", "transformers"]
_ENGINES = ["vllm", "sglang", "lmcache"]
_ROCM = "--showid --showproductname --showbus --showvbios --showdriverversion --showtemp --showuse"
_LINK_TOOLS = {
    "topology-nvidia": "nvidia-smi topo -m",
    "topology-ascend": "npu-smi info -t topo",
    "topology-metax": "mx-smi topo -m",
    "topology-amd": "rocm-smi --showtopotype --json",
    "links-nvidia": "nvidia-smi nvlink -s",
    "links-amd": "amd-smi xgmi --json",
}


@dataclass
class Capture:
    outputs: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """By the same names. Those of the tools that list cards start with "cards-"."""


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in [*_PACKAGES, *_ENGINES]:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def card_tools() -> dict[str, list[str]]:
    """Those that are installed. Where a vendor has two, the better one."""
    lines = {f"cards-{table.name}": table.command for table in tables.templates() if table.command}
    if tools.find("amd-smi"):
        lines["cards-amd-static"] = "amd-smi static --json"
        lines["cards-amd-metric"] = "amd-smi metric --json"
    else:
        lines["cards-rocm"] = f"rocm-smi {_ROCM} --showpower --showmeminfo vram --json"
    found = _installed(lines)
    if tools.find("nvidia-smi") or Path("/dev/nvidiactl").exists():
        # In a process of its own, since a call into a hung driver never returns.
        found["cards-nvml"] = [sys.executable, "-P", "-m", "seatrial.measure.host.nvml"]
    return found


def take(paths: Sequence[Path] = (), root: Path = Path("/")) -> Capture:
    tree = sysfs.Tree.live(root, paths, versions())
    host = sysfs.read(tree)
    lines = _LINK_TOOLS | {
        f"smart-{drive.name}": f"nvme smart-log /dev/{drive.name} -o json"
        for drive in host.drives or []
        if drive.transport == "pcie"
    }
    for port in host.rdma or []:
        if port.link_layer == "Ethernet" and port.nic:
            qos = "mlnx_qos -i" if tools.find("mlnx_qos") else "dcb pfc show dev"
            lines[f"pfc-{port.nic}"] = f"{qos} {shlex.quote(port.nic)}"
    lines["gds"] = f"{tools.find('gdscheck') or '/usr/local/cuda/gds/tools/gdscheck'} -p"
    found = run(card_tools() | _installed(lines), TIMEOUT)
    found.outputs["sysfs"] = tree.dump()
    return found


def run(commands: dict[str, list[str]], timeout: float) -> Capture:
    found = Capture()
    with ThreadPoolExecutor(max(len(commands), 1)) as pool:
        answers = pool.map(lambda command: tools.run(command, timeout), commands.values())
        for (name, command), printed in zip(commands.items(), answers, strict=True):
            if printed.failure:
                tool = "NVML" if name == "cards-nvml" else Path(command[0]).name
                found.failures[name] = f"{tool} {printed.failure}"
            # gdscheck exits with an error to say that the platform is not ready.
            if printed.out.strip() and (not printed.failure or name == "gds"):
                found.outputs[name] = printed.out
    return found


def _installed(lines: dict[str, str]) -> dict[str, list[str]]:
    words = {name: shlex.split(line) for name, line in lines.items()}
    return {name: [path, *it[1:]] for name, it in words.items() if (path := tools.find(it[0]))}


def save(found: Capture, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise BadInput(f"{folder} is not empty, and nothing is overwritten. Change --save.")
    for name, text in found.outputs.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    (folder / _FAILURES).write_text(json.dumps(found.failures))


def load(source: Path) -> Capture:
    files = [it for it in sorted(source.iterdir()) if it.is_file()] if source.is_dir() else [source]
    if len(files) > _MOST_FILES:
        raise BadInput(f"{source} has over {_MOST_FILES} files. Name one machine's output.")
    found = Capture()
    for path in files:
        with path.open("rb") as file:
            data = file.read(tools.MOST_OUTPUT + 1)
        if len(data) > tools.MOST_OUTPUT:
            raise BadInput(f"{path} is over {tools.MOST_OUTPUT >> 20} MiB. Name a tool's output.")
        # Windows PowerShell redirects into UTF-16.
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        text = re.sub(r"\r\n?", "\n", data.decode(encoding, errors="replace"))
        if path.name == _FAILURES and isinstance(failures := tools.json_in(text), dict):
            found.failures = {name: str(why) for name, why in failures.items()}
        else:
            found.outputs[path.name.removesuffix(".txt")] = text
    return found
