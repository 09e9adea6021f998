"""What the settings of every probe have in common."""

from seatrial.metrics import Catalogue
from seatrial.plan.cluster import Nodes
from seatrial.plan.values import Name, Section, Text


class Probe(Section):
    kind: str
    arm: Name | None = None
    nodes: Nodes | None = None

    def catalogue(self) -> Catalogue:
        raise NotImplementedError


class PathProbe(Probe):
    path: Text | None = None
    """Without one, the first storage path of the arm."""

    def bytes_written(self) -> int:
        """The free space that it needs there."""
        raise NotImplementedError
