"""The user's state folder, which outlives a killed trial wherever its evidence went."""

import fcntl
import hashlib
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial import home
from seatrial.errors import BadInput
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


@contextmanager
def machine_taken(plan: Plan) -> Iterator[None]:
    """Trials that apply nothing may share a machine. Any other's change would be in their runs."""
    changes = [arm.apply for arm in plan.arms.values()] + [it.apply for _, it in plan.disruptions()]
    mode = fcntl.LOCK_EX if any(changes) else fcntl.LOCK_SH
    with (folder("running") / f"{host()}.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                "Another trial is running on this machine, and one of the two applies changes "
                "that the other would measure. Wait for it to end."
            ) from None
        yield
