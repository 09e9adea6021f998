"""A machine's inventory. None is what could not be read, which is not the same as none."""

from collections.abc import Callable, Sequence

from msgspec import Struct


class Accelerator(Struct, omit_defaults=True):
    """One chip, as the operating system sees it. Some boards carry several."""

    model: str | None = None
    memory: int | None = None
    driver: str | None = None
    vendor: str = ""
    id: str = ""
    address: str | None = None
    memory_type: str | None = None
    memory_used: int | None = None
    firmware: str | None = None
    health: str | None = None
    use: float | None = None
    power: float | None = None
    power_limit: float | None = None
    temperature: float | None = None
    ecc_uncorrected: int | None = None
    throttled: list[str] | None = None
    """Why its clocks are held down. Idling and its own power limit are not listed."""


class CardLink(Struct):
    """One NVLink or xGMI port."""

    card: str
    up: bool
    bandwidth: float | None = None


class PcieLink(Struct, omit_defaults=True):
    """A card, NIC, drive or switch, and the link to the port above it. Speeds are in GT/s."""

    address: str
    role: str
    width: int | None = None
    max_width: int | None = None
    speed: float | None = None
    max_speed: float | None = None
    port_width: int | None = None
    port_speed: float | None = None
    vendor: str | None = None
    numa: int | None = None
    above: list[str] = []
    """The bridges between it and the CPU, from the root port down."""
    redirecting: list[str] | None = None
    """The switch ports among them where ACS sends peer traffic up to the CPU."""
    iommu: str | None = None
    """The kernel's name for its domain, where "identity" is passthrough, or "off"."""


class Nic(Struct, omit_defaults=True):
    name: str
    address: str | None = None
    enabled: bool | None = None
    up: bool | None = None
    speed: float | None = None
    mtu: int | None = None
    pfc: list[int] | None = None
    """The priorities that are lossless."""
    ecn: list[int] | None = None
    """The priorities on which DCQCN both signals congestion and reacts to it."""


class RdmaPort(Struct, omit_defaults=True):
    name: str
    up: bool | None = None
    speed: float | None = None
    link_layer: str | None = None
    firmware: str | None = None
    nic: str | None = None


class Drive(Struct, omit_defaults=True):
    """An NVMe controller: a local drive, or one path to an NVMe-oF subsystem."""

    name: str
    model: str | None = None
    firmware: str | None = None
    capacity: int | None = None
    transport: str | None = None
    address: str | None = None
    subsystem: str | None = None
    state: str | None = None
    queue_depth: int | None = None
    wear: float | None = None
    temperature: float | None = None
    critical_warning: int | None = None
    media_errors: int | None = None


class Disk(Struct, omit_defaults=True):
    name: str
    scheduler: str | None = None
    queue_depth: int | None = None
    members: list[str] = []
    raid: str | None = None
    missing_members: int | None = None


class Gds(Struct):
    """What gdscheck says of GPUDirect Storage."""

    verified: bool
    supported: list[str]


class Host(Struct, kw_only=True):
    name: str | None = None
    system: str | None = None
    cpu_model: str | None = None
    cpu_count: int | None = None
    memory: int | None = None
    memory_uncorrected: int | None = None
    numa: dict[str, str] | None = None
    """The cores of each node."""
    accelerators: list[Accelerator] | None = None
    cards_attached: int | None = None
    """How many the driver counts, where its tool says so apart from listing them."""
    topology: dict[str, dict[str, str]] | None = None
    """How each card reaches each other, in the vendor's words."""
    card_links: list[CardLink] | None = None
    links: list[PcieLink] | None = None
    nics: list[Nic] | None = None
    rdma: list[RdmaPort] | None = None
    drives: list[Drive] | None = None
    disks: list[Disk] | None = None
    gds: Gds | None = None
    paths: dict[str, str] = {}
    """What backs each path that was asked about."""
    versions: dict[str, str] = {}
    unread: dict[str, str] = {}
    """Why a tool told nothing, or not everything."""


def over_all(
    combine: Callable[[list[float]], float], values: Sequence[float | None]
) -> float | None:
    """Unknown unless every device gave a value, since the silent one may be the worst."""
    known = [value for value in values if value is not None]
    return combine(known) if known and len(known) == len(values) else None
