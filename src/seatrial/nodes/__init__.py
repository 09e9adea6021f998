"""One small interface for "do this on those machines": this one, or a Ray cluster's."""

from seatrial.nodes.fleet import Fleet, LocalNode, Lost, Node
from seatrial.nodes.shell import Command, Outcome, Service, Shell, last_lines

__all__ = [
    "Command",
    "Fleet",
    "LocalNode",
    "Lost",
    "Node",
    "Outcome",
    "Service",
    "Shell",
    "last_lines",
]
