"""Samples the platform through a trial, in another process so that the load client is left be."""

import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence import telemetry
from seatrial.evidence.telemetry import Sample
from seatrial.plan.telemetry import Telemetry

_START, _STOP = 60, 5
_STALE = 15  # Seconds past its period, after which a reading is forgotten.


@contextmanager
def recording(
    settings: Telemetry, zero: float, folder: Path, base: Path = Path(), *, host: bool = True
) -> Iterator[None]:
    """Writes into `folder` until it is left. Without `host`, only what the settings name.

    `zero` is the trial's start on `time.monotonic()`. Paths and commands start from `base`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    orders = [settings.model_dump(), zero, str(folder.resolve()), str(base.resolve()), host]
    # It ends when its input closes, as it does if Seatrial is killed. In a session of its own, it
    # outlives Ctrl-C, and so records the rollback.
    sampler = subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__name__}.sampler"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert sampler.stdin
    assert sampler.stdout
    answer = b""
    try:
        sampler.stdin.write(msgspec.json.encode(orders) + b"\n")
        sampler.stdin.flush()
        if select.select([sampler.stdout], [], [], _START)[0]:
            answer = sampler.stdout.readline().strip()
        if answer != b"ready":
            raise BadInput(f"telemetry: {answer.decode() or 'the sampler did not start.'}")
        yield
    finally:
        with suppress(OSError):
            sampler.stdin.close()
        try:
            status = sampler.wait(_STOP)
        except subprocess.TimeoutExpired:
            sampler.kill()
            status = -signal.SIGKILL
        sampler.stdout.close()
        if status != 0 and answer == b"ready":
            gap = Sample(time.monotonic() - zero, "sampler", gap=f"it ended with status {status}")
            with suppress(OSError):
                telemetry.append(folder, [gap])


def latest(newest: Iterable[Sample], now: float) -> dict[str, float]:
    """By signal, over its devices. Where two sources give one, the first by name stands."""
    found: dict[str, float] = {}
    for sample in sorted(newest, key=lambda it: it.source):
        if now - sample.at <= sample.seconds + _STALE:
            found = telemetry.combined(sample) | found
    return found
