"""A machine's inventory."""

from msgspec import Struct


class Accelerator(Struct):
    model: str
    memory: int | None
    driver: str | None = None


class PcieLink(Struct):
    address: str
    role: str
    width: int
    max_width: int


class Host(Struct, kw_only=True):
    name: str
    system: str
    cpu_model: str
    cpu_count: int
    memory: int
    accelerators: list[Accelerator] | None
    """None where they could not be read, which is not the same as none."""
    links: list[PcieLink]
