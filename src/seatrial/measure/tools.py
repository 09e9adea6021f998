"""Runs an outside tool, for a bounded time, and reads numbers from what it prints."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from seatrial.deadhand import DeadHand
from seatrial.errors import BadInput

MOST_OUTPUT = 16 << 20


@dataclass(frozen=True)
class Printed:
    out: str
    err: str
    failure: str | None
    """How it went wrong, as the end of a sentence that begins with its name."""

    def require(self, name: str, way_out: str = "") -> str:
        if self.failure:
            raise BadInput(f"{name} {self.failure}. {way_out}".strip())
        return self.out


def find(name: str, env: Mapping[str, str] | None = None) -> str | None:
    """Looks in sbin too, which the PATH of a user who is not root often lacks."""
    path = (env or {}).get("PATH") or os.environ.get("PATH", os.defpath)
    beside = [f"{it[:-3]}sbin" for it in path.split(":") if it in ("/usr/bin", "/usr/local/bin")]
    return shutil.which(name, path=":".join([path, *beside]))


def require(name: str, package: str, env: Mapping[str, str]) -> str:
    if found := find(name, env):
        return found
    raise BadInput(
        f"{name} is not installed. Run: apt-get install {package} (or dnf install {package})."
    )


def run(
    command: Sequence[str] | str,
    timeout: float,
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Printed:
    """A string goes to the shell. Whatever the tool started ends with it, or with Seatrial."""
    # Files and not pipes, which a child that outlives the tool would hold open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=folder,
                env={**os.environ, "LC_NUMERIC": "C", **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            return Printed("", "", f"could not be started: {error.strerror}")
        hand = DeadHand('kill -KILL "-$0"', [str(process.pid)])
        try:
            failure = f"exited with {status}" if (status := process.wait(timeout)) else None
        except subprocess.TimeoutExpired:
            failure = f"gave no answer in {timeout:g} s"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            hand.let_go()
            with suppress(subprocess.TimeoutExpired):  # One stuck in a driver cannot be killed.
                process.wait(0.2)
        if os.fstat(out.fileno()).st_size > MOST_OUTPUT:
            return Printed("", "", f"printed over {MOST_OUTPUT >> 20} MiB")
        printed, complaint = _text(out), _text(err)
    if failure and (last := (complaint.strip() or printed.strip()).rpartition("\n")[2]):
        failure += f": {last.strip()[:300].rstrip('.')}"
    return Printed(printed, complaint, failure)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MOST_OUTPUT).decode(errors="replace")


def json_in(text: str) -> Any:
    """The JSON that starts a line, whatever warnings surround it, or None."""
    return _first_json(text)[0]


def several_json(text: str) -> bool:
    """Whether more follows the first, which alone would then stand for all."""
    return json_in(_first_json(text)[1]) is not None


def _first_json(text: str) -> tuple[Any, str]:
    text = text.strip()
    for start in list(re.finditer(r"^(?:\{|\[\s*[{\[])", text, re.M))[:10]:
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, start.start())
            return value, text[end:]
    return None, ""


def number(value: object, scale: float = 1) -> float | None:
    """The number that begins "67.03 W". Anything else, such as "N/A", is unknown."""
    match = re.match(r"\s*(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)(?![\d,]|\.\d)", str(value), re.A)
    return found if match and math.isfinite(found := float(match[1]) * scale) else None


def whole(value: object, scale: float = 1) -> int | None:
    return None if (found := number(value, scale)) is None else round(found)


def word(value: object) -> str | None:
    text = " ".join(str("" if value is None else value).split())
    text = text.encode(errors="replace").decode()  # JSON can spell half of a character.
    return None if text.lower() in ("", "n/a", "na", "-", "unknown", "unknown error") else text
