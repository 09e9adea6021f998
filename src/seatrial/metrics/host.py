"""The metrics of an inventory. Where devices differ, the worst stands for all."""

from typing import Literal

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

PORT_SPEEDS = [25, 100, 200, 400, 800]  # Gbit/s
AUDITED = {
    "cards": "cards that are unhealthy, or on the bus and not in their tool's list",
    "siblings": "ways in which a card is unlike the rest",
    "ecc": "cards and host memory with uncorrected errors",
    "throttling": "throttled cards",
    "card_links": "cards with fewer or slower links to other cards than the rest",
    "pcie_width": "PCIe links below their width",
    "pcie_speed": "PCIe links below their speed",
    "numa": "cards with no NIC or drive on their NUMA node",
    "acs": "devices whose peer traffic ACS redirects",
    "iommu": "cards whose traffic the IOMMU translates",
    "gds": "obstacles to GPUDirect Storage",
    "ports": "ports that are down",
    "mtu": "fast ports without jumbo frames",
    "pfc": "RoCE ports with no lossless priority",
    "ecn": "RoCE ports without DCQCN",
    "nvmeof": "NVMe-oF subsystems with one path, or a dead one",
    "queues": "NVMe devices with a scheduler or a short queue",
    "drives": "drives that are failing or worn",
    "raid": "degraded RAID sets",
}


def _fact(
    name: str, unit: Unit, meaning: str, better: Literal["lower", "higher"] = "higher"
) -> Metric:
    return Metric(name, unit, better, meaning, counted=unit is not Unit.TEXT)


HOST = Catalogue(
    _fact("cpu.count", Unit.COUNT, "usable CPU cores"),
    _fact("cpu.model", Unit.TEXT, "the CPU's model"),
    _fact("numa.count", Unit.COUNT, "NUMA nodes"),
    _fact("memory.total", Unit.BYTES, "host memory"),
    _fact("kernel.version", Unit.TEXT, "the kernel's release"),
    _fact("accelerators.count", Unit.COUNT, "accelerators"),
    _fact("accelerators.memory", Unit.BYTES, "smallest card's memory"),
    *(
        _fact(f"accelerators.{it}", Unit.TEXT, f"every card's {it.replace('_', ' ')}")
        for it in ["model", "vendor", "memory_type", "driver", "firmware", "health"]
    ),
    _fact("accelerators.temperature", Unit.CELSIUS, "hottest card's temperature", "lower"),
    _fact("accelerators.ecc_uncorrected", Unit.COUNT, "uncorrected memory errors", "lower"),
    _fact("accelerators.power_limit", Unit.WATTS, "lowest power limit"),
    _fact("accelerators.pcie_width", Unit.COUNT, "fewest PCIe lanes on the way to a card"),
    _fact("accelerators.pcie_speed", Unit.LANE_SPEED, "slowest card's PCIe speed now"),
    _fact("accelerators.peers", Unit.COUNT, "fewest cards that a card reaches without PCIe"),
    _fact("accelerators.links", Unit.COUNT, "fewest working links from a card to others"),
    _fact("accelerators.link_bandwidth", Unit.BANDWIDTH, "slowest of those links"),
    *(
        metric
        for kind, ports in [("nics", "network ports"), ("rdma", "RDMA ports")]
        for metric in [
            _fact(f"{kind}.count", Unit.COUNT, f"{ports} that are up"),
            _fact(f"{kind}.speed", Unit.BANDWIDTH, f"slowest of the {ports} that are up"),
            *(
                _fact(f"{kind}.{it}g.count", Unit.COUNT, f"{ports} up at {it} Gbit/s or more")
                for it in PORT_SPEEDS
            ),
        ]
    ),
    _fact("rdma.firmware", Unit.TEXT, "every RDMA port's firmware"),
    _fact("drives.count", Unit.COUNT, "local NVMe drives"),
    _fact("drives.capacity", Unit.BYTES, "their capacity together"),
    _fact("drives.wear", Unit.FRACTION, "most of a drive's rated life that is used", "lower"),
    _fact("drives.model", Unit.TEXT, "every drive's model"),
    _fact("drives.firmware", Unit.TEXT, "every drive's firmware"),
    _fact("nvmeof.paths", Unit.COUNT, "fewest live paths to an NVMe-oF subsystem"),
    _fact("audit.failures", Unit.COUNT, "failed audit findings", "lower"),
    _fact("audit.warnings", Unit.COUNT, "audit findings that may cost speed", "lower"),
    _fact("audit.unchecked", Unit.COUNT, "audit checks that could not run", "lower"),
    *(_fact(f"audit.{rule}", Unit.COUNT, meaning, "lower") for rule, meaning in AUDITED.items()),
)
