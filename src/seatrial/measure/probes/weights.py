"""A cold load of a model from the storage behind a folder."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from seatrial.evidence.probes import ColdRead, ProbeResult
from seatrial.measure import devices
from seatrial.measure.probes import Place, _model
from seatrial.measure.probes._ranks import Ranks
from seatrial.measure.scratch import require_space
from seatrial.plan.probes.weights import Settings


def check(settings: Settings, place: Place) -> None:
    _prepare(settings, place)


def run(settings: Settings, place: Place) -> ProbeResult:
    """A model that is already on the storage is read where it lies. Any other is put there."""
    files, in_place = _prepare(settings, place)
    from seatrial.measure.probes import _rank_work

    with ExitStack() as stack:
        folder = None if in_place else stack.enter_context(_model.own_folder(place))
        ranks = stack.enter_context(Ranks(settings.ranks, _model.WORK))
        if folder:
            for n, file in enumerate(files):
                shutil.copyfile(file, folder / f"part{n}.safetensors")
            if not files:
                ranks.each(_rank_work.write_synthetic, folder, settings.synthetic_size())
            files = sorted(folder.glob("*.safetensors"))
        sizes, seconds, reads = _model.read_cold(
            place, files, ranks, _rank_work.load, files, settings.library
        )
    values = {"load_time": seconds, "load_bandwidth": sum(sizes) / seconds}
    return ProbeResult(_model.tool(settings), values, ColdRead(str(place.path), sum(sizes), reads))


def _prepare(settings: Settings, place: Place) -> tuple[list[Path], bool]:
    """The real model's files, if there is one, and whether they are on the storage."""
    _model.require_torch()
    device, model = devices.backing(place.path), settings.model
    if not model and not settings.size and any(place.path.glob("*.safetensors")):
        model = "."
    files = _model.files(model, place) if model else []
    in_place = {devices.backing(file.resolve().parent) for file in files} == {device}
    needed = (0 if in_place else _model.size(settings, files)) + 2 * (place.device_cache or 0)
    if needed:
        require_space(place.path, needed)
    return files, in_place
