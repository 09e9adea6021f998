"""Is each path shared, or each node's own, as the plan says, and is that safe?"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from seatrial.evidence.storage import Volume
from seatrial.phrase import some
from seatrial.plan.cluster import Sharing

_CLUSTERED = {"gfs2", "ocfs2", "gpfs"}
_FABRICS = {"rdma", "tcp", "fc", "iscsi", "rbd", "nbd", "drbd"}
_MADE_UP = ("t10.", "nvme.1b36")  # Every virtual machine from one template has the same.
_WAY_OUT = "A pool across nodes needs NFS, Lustre or a cluster filesystem."


def collisions(volumes: Mapping[str, Sequence[Volume]]) -> Iterator[str]:
    """Where two kernels would each take one filesystem for their own."""
    users: dict[str, list[tuple[str, Volume]]] = defaultdict(list)
    for node, own in volumes.items():
        for volume in own:
            for name in _names(volume):
                users[name].append((node, volume))
    for name, found in users.items():
        # Logical volumes on one namespace are separate filesystems, if their ids show it.
        for id in {volume.id for _, volume in found}:
            same = {node: it for node, it in found if id is None or it.id in (id, None)}
            kernels = {volume.kernel for volume in same.values()}
            if len(kernels) > 1 and not all(volume.read_only for volume in same.values()):
                yield (
                    f"{some(list(same))} would each mount one filesystem, {name}, which "
                    f"corrupts it. Give each node a namespace of its own. {_WAY_OUT}"
                )


def _names(volume: Volume) -> list[str]:
    """A filesystem id alone tells nothing of a local disk, since cloned ones share it."""
    if volume.filesystem in _CLUSTERED:
        return []
    if not _FABRICS.intersection(volume.transports):
        return [name for name in volume.namespaces if not name.startswith(_MADE_UP)]
    return volume.namespaces or ([volume.id] if volume.id else [])


def cannot_be_shared(path: str, node: str, volume: Volume) -> Iterator[str]:
    """Seen on the canary, before a second node mounts it."""
    if _names(volume) and _FABRICS.intersection(volume.transports) and not volume.read_only:
        yield (
            f'{path} is declared "shared", but on {node} it is {volume.filesystem} on '
            f"{volume.source}, which a second node's mount would corrupt. {_WAY_OUT}"
        )


def as_declared(
    path: str, sharing: Sharing | None, volumes: Mapping[str, Volume], saw: Collection[str] | None
) -> Iterator[str]:
    """`saw` are the nodes that found a file made by the first, if it could make one."""
    first, *others = volumes
    own = {node: it for node, it in volumes.items() if it.transports or it.namespaces}
    writers = {it.kernel for it in own.values() if it.filesystem not in _CLUSTERED}
    if sharing == "shared" and len(writers) > 1 and not all(it.read_only for it in own.values()):
        kinds = some(sorted({volume.filesystem for volume in own.values()}))
        yield f'{path} is declared "shared", but it is {kinds} on {some(list(own))}. {_WAY_OUT}'
    if saw is None:
        return
    if sharing == "shared" and (blind := [node for node in others if node not in saw]):
        yield (
            f'{path} is declared "shared", but {some(blind)} did not see a file that {first} '
            "made there. Is it mounted?"
        )
    if sharing == "per_node" and (sharers := [node for node in others if node in saw]):
        yield (
            f'{path} is declared "per_node", but {some(sharers)} saw a file that {first} '
            'made there. List it under "shared".'
        )
