"""The engine's start is timed by the trial, which owns the engine. This only checks its folder."""

from pathlib import Path

from seatrial.errors import BadInput
from seatrial.measure.probes import Place
from seatrial.plan.probes.engine import Settings


def check(_: Settings, place: Place) -> None:
    weights_size(place.path)


def weights_size(folder: Path) -> int:
    if not (size := sum(path.stat().st_size for path in folder.glob("*.safetensors"))):
        raise BadInput(f'{folder} has no safetensors files. Set "path" to the model\'s folder.')
    return size
