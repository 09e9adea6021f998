"""What a probe of any kind returns."""

from msgspec import Struct

from seatrial.evidence.storage import Reads


class ColdRead(Struct):
    """A claim that so many bytes came from the medium, with the counters to check it by."""

    path: str
    size: int
    reads: Reads


class ProbeResult(Struct):
    tool: str
    values: dict[str, float]
    """By the names in the probe's catalogue. One that could not be read is left out."""
    cold: ColdRead | None = None
    notes: list[str] = []
    """Shown beside the verdict, such as a card that is unlike its siblings."""
    output: str = ""
    """What the tool printed."""
    spans: dict[str, tuple[float, float]] = {}
    """For each rate that adds up over nodes, when it began and ended."""
