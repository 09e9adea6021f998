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


class Reads(Struct):
    """Bytes physically read over an interval."""

    devices: dict[str, Device]
    by_device: dict[str, int]
    by_engine: int | None
    """By the processes under test, from any storage. None where they are not known."""
