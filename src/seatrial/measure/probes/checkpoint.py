"""A durable save to the storage behind a folder, then a cold restore."""

import errno
from pathlib import Path

import psutil

from seatrial.errors import BadInput
from seatrial.evidence.probes import ColdRead, ProbeResult
from seatrial.measure.probes import Place, _model
from seatrial.measure.probes._ranks import Ranks
from seatrial.measure.scratch import require_space
from seatrial.plan.probes.checkpoint import Settings
from seatrial.units import Unit, show

_COPIES = 3  # The state, the copy that a save makes, and what is restored.


def check(settings: Settings, place: Place) -> None:
    _prepare(settings, place)


def run(settings: Settings, place: Place) -> ProbeResult:
    """Each rank saves and restores its own share of the model."""
    files = _prepare(settings, place)
    from seatrial.measure.probes import _rank_work

    with _model.own_folder(place) as folder, Ranks(settings.ranks, _model.WORK) as ranks:
        size = sum(ranks.each(_rank_work.hold, files, settings.synthetic_size())[0])
        stalls, saving = ranks.each(_rank_work.save, folder, settings.library)
        _, restoring, reads = _model.read_cold(
            place, [folder], ranks, _rank_work.restore, folder, settings.library
        )
        if not all(ranks.each(_rank_work.restored_right)[0]):
            raise OSError(errno.EIO, "What was restored is not what was saved", str(place.path))
    values = {
        "save_time": saving,
        "stall_time": max(stalls),
        "restore_time": restoring,
        "save_bandwidth": size / saving,
        "restore_bandwidth": size / restoring,
    }
    return ProbeResult(_model.tool(settings), values, ColdRead(str(place.path), size, reads))


def _prepare(settings: Settings, place: Place) -> list[Path]:
    _model.require_torch()
    files = _model.files(settings.model, place) if settings.model else []
    size = _model.size(settings, files)
    require_space(place.path, size + 2 * (place.device_cache or 0))
    if (free := psutil.virtual_memory().available) < _COPIES * size:
        raise BadInput(
            f"A checkpoint of {show(size, Unit.BYTES)} takes {_COPIES} times that in memory, "
            f"and {show(free, Unit.BYTES)} is free. Use a smaller size."
        )
    return files
