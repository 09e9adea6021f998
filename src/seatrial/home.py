"""The user's own folders, where the XDG specification puts them."""

import os
from contextlib import suppress
from pathlib import Path

from seatrial.errors import BadInput

CONFIG, STATE = "XDG_CONFIG_HOME", "XDG_STATE_HOME"
_USUAL = {CONFIG: ".config", STATE: ".local/state"}


def find(variable: str) -> Path | None:
    """None for a user with no home, as in a container run under a bare user id."""
    with suppress(RuntimeError):
        return Path(os.environ.get(variable) or Path.home() / _USUAL[variable], "seatrial")
    return None


def make(variable: str) -> Path:
    way_out = f"Set {variable} to a folder that you can write to, and that will last."
    if not (path := find(variable)):
        raise BadInput(f"HOME is not set, and this user has no home folder. {way_out}")
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{path} cannot be made: {error.strerror}. {way_out}") from error
    return path
