"""What backs a path, and what was read from it."""

from typing import Literal

from msgspec import Struct


class Device(Struct, frozen=True):
    """What backs a path."""

    id: str
    source: str
    filesystem: str
    transport: str | None
    counters: Literal["device", "nfs", "process", "none"]
    """Whose counters can show that a read was physical. "none" is a filesystem in memory."""


class Volume(Struct, omit_defaults=True):
    """A filesystem as one node sees it."""

    kernel: str
    filesystem: str
    source: str
    read_only: bool
    id: str | None = None
    transports: list[str] = []
    namespaces: list[str] = []
    """The world-wide names of the NVMe namespaces or LUNs below it."""


class Reads(Struct):
    """Bytes physically read over an interval."""

    devices: dict[str, Device]
    by_device: dict[str, int]
    by_engine: int | None
    """By the processes under test, from any storage. None where they are not known."""
