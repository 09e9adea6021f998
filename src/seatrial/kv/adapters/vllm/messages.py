"""What passes between vLLM's scheduler and its workers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from seatrial.kv.adapters.device import Priority


@dataclass
class Shard(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    """A worker's part of every block. It is stored under `scope` and then the block's name."""

    scope: bytes
    block_size: int

    def keys(self, names: list[bytes]) -> list[bytes]:
        return [self.scope + name for name in names]


class Chain(NamedTuple):
    names: list[bytes]
    block_ids: list[int]
    priority: Priority = "normal"


@dataclass
class Orders(KVConnectorMetadata):  # type: ignore[misc]
    make_cold: bool = False
    loads: dict[str, Chain] = field(default_factory=dict)  # By request.
    saves: dict[int, Chain] = field(default_factory=dict)  # By serial number.
    prefetches: list[list[bytes]] = field(default_factory=list)


@dataclass
class Saved(KVConnectorWorkerMetadata):  # type: ignore[misc]
    """For each save that a worker has finished: its number, and how many blocks are held."""

    reports: list[tuple[int, int]]

    def aggregate(self, other: "Saved") -> "Saved":
        return Saved(self.reports + other.reports)
