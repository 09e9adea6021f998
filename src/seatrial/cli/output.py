"""Results go to stdout and all else to stderr."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import RenderableType

    from seatrial.evidence.verdict import TrialVerdict

FAILED, BAD_INPUT, UNDECIDED = 1, 2, 3
STATUS = {"pass": 0, "fail": FAILED, "inconclusive": UNDECIDED, "invalid": UNDECIDED}

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_began = time.monotonic()


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def say(text: str) -> None:
    """Unbuffered and silent on failure: a lost terminal must not stop a rollback."""
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))


def progress(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _began), 60)
    say(f"{minutes // 60}:{minutes % 60:02}:{seconds:02}  {text}")


def json(value: Mapping[str, object]) -> None:
    import msgspec

    from seatrial.phrase import plain

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value, enc_hook=plain)) + b"\n")


def show(renderable: "RenderableType") -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 130).print(renderable)


def verdict(found: "TrialVerdict", as_json: bool, **extra: object) -> None:
    import msgspec

    from seatrial.report import language, terminal, wording

    if as_json:
        json(msgspec.structs.asdict(found) | extra)
    else:
        show(terminal.render(found))
    for cause in wording.causes(found):
        say(language.say(cause))
