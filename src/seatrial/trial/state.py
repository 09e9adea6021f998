"""The user's state folder, which outlives a killed trial wherever its evidence went."""

import hashlib
import platform
from pathlib import Path

from seatrial import home
from seatrial.evidence import rundir
from seatrial.plan.schema import Plan


def folder(name: str) -> Path:
    (path := home.make(home.STATE) / name).mkdir(exist_ok=True)
    return path


def digest(plan: Plan) -> str:
    return hashlib.sha256(rundir.plan_json(plan)).hexdigest()


def host() -> str:
    """A home folder may be shared, and a change belongs to the machine that it was made on."""
    return platform.node()
