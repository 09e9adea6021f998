"""Sets out one of the shipped plans in a temporary folder, where it keeps its KV."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from seatrial import hub
from seatrial.errors import BadInput
from seatrial.measure import devices, scratch
from seatrial.plan import reader
from seatrial.trial.context import Progress

PLANS = Path(__file__).parents[1] / "demo"
_WAY_OUT = "`seatrial demo --emulated` needs neither torch nor a download."


@contextmanager
def staged(out: Path, progress: Progress, *, emulated: bool) -> Iterator[Path]:
    shipped = PLANS / ("emulated.yaml" if emulated else "plan.yaml")
    progress(f"The plan: {shipped}")
    if not emulated:
        _fetch(reader.read(shipped).plan.model or "", progress)
    beside = next(folder for folder in out.absolute().parents if folder.is_dir())
    scratch.require_space(beside, 0)
    if devices.backing(beside).counters == "none":
        beside = Path("/var/tmp")  # Unlike /tmp, it is meant to be on a disk.
    with tempfile.TemporaryDirectory(prefix="seatrial-demo-", dir=beside) as work:
        yield Path(shutil.copyfile(shipped, Path(work, shipped.name)))


def _fetch(model: str, progress: Progress) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise BadInput(f"The demo's model needs Seatrial's `torch` extra.\n{_WAY_OUT}")
    progress(f"Fetching {model}")
    try:
        hub.folder(model)
    except BadInput as error:
        raise BadInput(f"{error}\n{_WAY_OUT}") from error
