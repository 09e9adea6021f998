"""The user's state folder, which outlives a killed trial wherever its evidence went."""

import hashlib
import os
import platform
from pathlib import Path

from seatrial.evidence import rundir
from seatrial.plan.schema import Plan


def folder(name: str) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    (home / "seatrial").mkdir(mode=0o700, parents=True, exist_ok=True)
    (path := home / "seatrial" / name).mkdir(exist_ok=True)
    return path


def digest(plan: Plan) -> str:
    return hashlib.sha256(rundir.plan_json(plan)).hexdigest()


def host() -> str:
    """A home folder may be shared, and a change belongs to the machine that it was made on."""
    return platform.node()
