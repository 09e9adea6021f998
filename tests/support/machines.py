"""Emulated hardware: sysfs trees, and scripts that stand in for vendors' tools."""

import json
from pathlib import Path

CARD, NIC, DRIVE, PORT = "0000:03:00.0", "0000:04:00.0", "0000:05:00.0", "0000:02:00.0"
ROOT, SWITCH, OTHER = "0000:00:01.0", "0000:01:00.0", "0000:06:00.0"


def tree(root, files, links=()):
    for name, text in files.items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    for name, target in dict(links).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(root / target)
    return root


def tool(folder, name, script):
    path = tree(folder, {name: f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"}) / name
    path.chmod(0o755)


def prints(text):
    return f"cat <<'END'\n{text if isinstance(text, str) else json.dumps(text)}\nEND"


def config(acs_control):
    """An error-reporting capability, which leads to that of ACS."""
    first = (0x140 << 20 | 1).to_bytes(4, "little").ljust(0x40, b"\0")
    return (bytes(0x100) + first + bytes([0x0D, 0, 1, 0, 0, 0, acs_control, 0])).ljust(4096, b"\0")


def amd_card(index, address):
    return {
        "gpu": index,
        "asic": {"market_name": "Test 300"},
        "bus": {"bdf": address},
        "vram": {"type": "HBM", "size": {"value": 196608, "unit": "MB"}},
        "usage": {"gfx_activity": {"value": 90, "unit": "%"}},
        "power": {"socket_power": {"value": 500, "unit": "W"}, "throttle_status": "UNTHROTTLED"},
        "temperature": {"edge": "N/A", "hotspot": {"value": 60 + index, "unit": "C"}},
        "mem_usage": {"used_vram": {"value": 1024, "unit": "MB"}},
        "ecc": {"total_uncorrectable_count": 0},
    }


def server(root: Path, files=(), card=(), says=()):
    """A sound two-card server, but for what is given. Its tools are in `root`/bin.

    In `files`, a name that starts with a PCI address is that device's.
    """
    above = {ROOT: [], SWITCH: [ROOT], PORT: [ROOT, SWITCH]}
    kinds = {CARD: "0x120000", OTHER: "0x120000", NIC: "0x020000", DRIVE: "0x010802"}
    folders = {
        it: "/".join(["sys/devices/pci0000:00", *above.get(it, above), it])
        for it in [*above, *kinds]
    }
    found = {}
    for address in folders:
        facts = {"class": kinds.get(address, "0x060400"), "vendor": "0x1002", "numa_node": "0"}
        facts |= {"config": config(1), "iommu_group/type": "identity"}
        for which in ["current", "max"]:
            facts |= {f"{which}_link_width": "16", f"{which}_link_speed": "32.0 GT/s PCIe"}
        found |= {f"{address}/{name}": it for name, it in facts.items()}
    controller = {"model": "Test SSD  ", "firmware_rev": "F1", "state": "live", "sqsize": "127"}
    for folder, facts in {
        "proc": {"meminfo": "MemTotal: 1024 kB", "cpuinfo": "model name\t: Test CPU"},
        "sys/devices/system": {"node/node0/cpulist": "0-3", "node/node1/cpulist": "4-7"},
        "sys/devices/system/edac/mc/mc0": {"ue_count": "0"},
        "sys/class/net/eth1": {"speed": "400000", "flags": "0x1003", "carrier": "1", "mtu": "9000"},
        "sys/class/net/eth1/ecn": {"roce_np/enable/3": "1", "roce_rp/enable/3": "1"},
        "sys/class/infiniband/mlx5_0": {"fw_ver": "28.1", "ports/1/gid_attrs/ndevs/0": "eth1"},
        "sys/class/infiniband/mlx5_0/ports/1": {
            "state": "4: ACTIVE",
            "rate": "400 Gb/sec (4X NDR)",
            "link_layer": "Ethernet",
        },
        "sys/class/nvme/nvme0": controller | {"transport": "pcie", "nvme0n1/size": "2000000"},
        "sys/class/nvme/nvme1": controller
        | {"transport": "rdma", "address": "a", "subsysnqn": "q"},
        "sys/class/nvme/nvme2": controller
        | {"transport": "rdma", "address": "b", "subsysnqn": "q"},
        "sys/block/nvme0n1/queue": {"scheduler": "[none] mq-deadline", "nr_requests": "1023"},
        "sys/block/md0": {"md/level": "raid1", "md/degraded": "0", "slaves/nvme0n1": ""},
    }.items():
        found |= {f"{folder}/{name}": it for name, it in facts.items()}
    found = {
        folders[name[:12]] + name[12:] if name[:12] in folders else name: text
        for name, text in (found | dict(files)).items()
    }
    links = {f"sys/bus/pci/devices/{address}": folder for address, folder in folders.items()}
    tree(root, found, links | {"sys/class/net/eth1/device": folders[NIC]})
    said = {
        "amd-smi": [amd_card(0, CARD), amd_card(1, OTHER) | dict(card)],
        "xgmi": [{"gpu": it, "link_status": ["X", "U", "U"]} for it in range(2)],
        "nvme": {"critical_warning": 0, "media_errors": 0, "percent_used": 3, "temperature": 300},
        "dcb": "prio-pfc 0:off 1:off 2:off 3:on 4:off 5:off 6:off 7:off",
        "gdscheck": "GDS release version: 1\n NVMeOF : Supported\nPlatform verification succeeded",
    } | dict(says)
    scripts = {name: prints(text) for name, text in said.items()}
    scripts["amd-smi"] = (
        f'if [ "$1" = xgmi ]; then {scripts.pop("xgmi")}\nelse {scripts["amd-smi"]}\nfi'
    )
    for name, script in scripts.items():
        tool(root / "bin", name, script)
    return root


NVML = """
from types import SimpleNamespace as Struct
import os
class NVMLError(Exception):
    def __init__(self, value): self.value = value
NVML_ERROR_GPU_IS_LOST, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_PCIE_UTIL_RX_BYTES = 15, 1, 1
NVML_VOLATILE_ECC = NVML_TEMPERATURE_GPU = NVML_PCIE_UTIL_TX_BYTES = 0
def nvmlInit(): pass
def nvmlDeviceGetCount(): return 2
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetName(card): return "Emulated"
def nvmlDeviceGetMemoryInfo(card): return Struct(total=80 << 30, used=1 << 30)
def nvmlDeviceGetPciInfo(card): return Struct(busId=f"00000000:0{card}:00.0")
def nvmlDeviceGetPowerUsage(card): return 300_000
def nvmlDeviceGetPcieThroughput(card, way): return 5 * way
def nvmlDeviceGetCurrentClocksThrottleReasons(card): return 0x44 if card else 0x04
def nvmlDeviceGetTemperature(card, sensor):
    if card and os.environ.get("LOST"): raise NVMLError(15)
    return 50 + card
def __getattr__(name):
    if not name.startswith("nvml"): raise AttributeError(name)
    def unsupported(*_): raise NVMLError(3)
    return unsupported
"""
