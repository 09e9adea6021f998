"""What the weights and checkpoint probes share: the model, a folder of their own, a cold read."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from seatrial import hub
from seatrial.errors import BadInput
from seatrial.evidence.storage import Reads
from seatrial.measure import cold, devices
from seatrial.measure.probes import Place
from seatrial.measure.probes._ranks import Ranks
from seatrial.plan.probes.weights import ModelProbe

WORK = "seatrial.measure.probes._rank_work"
_Result = TypeVar("_Result")


def require_torch() -> None:
    if not (find_spec("torch") and find_spec("safetensors")):
        raise BadInput("This probe needs Seatrial's `torch` extra. Install it.")


def files(model: str | Path, place: Place) -> list[Path]:
    """A name is looked for in the probed folder first, so that each arm reads its own copy."""
    from seatrial.weights import shards

    nearby = [base / Path(model).expanduser() for base in (place.path, place.folder)]
    found = next((path for path in nearby if path.exists()), None) or hub.folder(str(model))
    return [shard.path for shard in shards.find(found)]


def size(settings: ModelProbe, real: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in real) or settings.synthetic_size()


def tool(settings: ModelProbe) -> str:
    return settings.library + (f" in {settings.ranks} ranks" if settings.ranks > 1 else "")


@contextmanager
def own_folder(place: Place) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="seatrial-scratch-", dir=place.path) as folder:
        yield Path(folder).absolute()


def read_cold(
    place: Place, paths: Sequence[Path], ranks: Ranks, work: Callable[..., _Result], *given: object
) -> tuple[list[_Result], float, Reads]:
    """Runs `work` with the files in no cache, and counts what was physically read meanwhile."""
    for folder in {path if path.is_dir() else path.parent for path in paths}:
        cold.evict(folder)
    if place.device_cache:
        cold.displace(place.path, place.device_cache)
    backing = {str(place.path): devices.backing(place.path)}
    before = devices.counters(backing, ranks.pids)
    results, seconds = ranks.each(work, *given)
    return results, seconds, devices.since(before, devices.counters(backing, ranks.pids))
