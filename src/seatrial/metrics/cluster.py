"""What a cluster adds to the metrics of an inventory or a probe."""

import re
from dataclasses import replace

from seatrial.metrics.metric import Catalogue, Metric
from seatrial.units import Unit

COUNT = Metric("nodes.count", Unit.COUNT, "higher", "nodes found", counted=True)
OUTLIERS = Metric("nodes.outliers", Unit.COUNT, "lower", "nodes unlike their peers", counted=True)
FAIRNESS = Metric("fairness", Unit.FRACTION, "higher", "slowest node's reads, against the mean")
_ADDS_UP = re.compile(
    r"(cpu|accelerators|drives|nics|rdma)\.count|memory\.total|drives\.capacity"
    r"|(.*\.)?(read_bandwidth|write_bandwidth|read_iops)"
)


class Across(Catalogue):
    """A plain name speaks of every node, and "total." before it of all of them together."""

    def __init__(self, each: Catalogue, *, totals: bool, scales: tuple[int, ...] = ()) -> None:
        """With `scales`, "n4." before a total or fairness means from four nodes at once."""
        self.each = each
        self.summed = [it for it in each.usual if totals and _ADDS_UP.fullmatch(it.name)]
        together = [replace(it, name=f"total.{it.name}") for it in self.summed]
        together += [FAIRNESS] if totals and each.find("read_bandwidth") else []
        scaled = [replace(it, name=f"n{size}.{it.name}") for size in scales for it in together]
        super().__init__(*each.usual, COUNT, OUTLIERS, *together, *scaled)
        self._by_name = {metric.name: metric for metric in self.usual}

    def find(self, name: str) -> Metric | None:
        return self._by_name.get(name)
