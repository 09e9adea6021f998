"""The audit: pure rules over an inventory. A rule that finds nothing wrong yields nothing."""

from collections.abc import Callable

from msgspec.structs import replace

from seatrial.evidence.host import Host
from seatrial.judge.audit import accelerators, network, pcie, storage
from seatrial.judge.audit.finding import Finding, Findings
from seatrial.phrase import Phrase

__all__ = ["RULES", "Finding", "findings"]

# Each rule, with the parts of the inventory without which it cannot run.
RULES: dict[Callable[[Host], Findings], list[str]] = {
    accelerators.cards: ["accelerators"],
    accelerators.siblings: ["accelerators"],
    accelerators.ecc: ["accelerators"],
    accelerators.throttling: ["accelerators"],
    accelerators.card_links: [],
    pcie.pcie_width: ["links"],
    pcie.pcie_speed: ["links"],
    pcie.numa: ["links"],
    pcie.acs: ["links"],
    pcie.iommu: ["links"],
    storage.gds: [],
    network.ports: ["rdma"],
    network.mtu: ["nics"],
    network.pfc: ["rdma"],
    network.ecn: ["rdma"],
    storage.nvmeof: ["drives"],
    storage.queues: ["disks"],
    storage.drives: ["drives"],
    storage.raid: ["disks"],
}
_PARTS = {
    "accelerators": Phrase("accelerators"),
    "links": Phrase("PCIe tree"),
    "rdma": Phrase("RDMA ports"),
    "nics": Phrase("network ports"),
    "drives": Phrase("drives"),
    "disks": Phrase("disks"),
}


def findings(host: Host) -> list[Finding]:
    found = []
    for rule, needs in RULES.items():
        missing = [_PARTS[part] for part in needs if getattr(host, part) is None]
        unable = [
            Finding("unchecked", Phrase("Nothing describes the {part}.", part=part))
            for part in missing
        ]
        unseen = pcie.unseen(host) if "links" in needs else ()
        found += [replace(it, rule=rule.__name__) for it in unable or [*rule(host), *unseen]]
    return sorted(found, key=lambda it: ["fail", "warn", "unchecked"].index(it.status))
