"""One small interface for "do this on that machine"."""

from seatrial.nodes.local import LocalNode
from seatrial.nodes.node import Command, Node, Outcome, Service, last_lines

__all__ = ["Command", "LocalNode", "Node", "Outcome", "Service", "last_lines"]
