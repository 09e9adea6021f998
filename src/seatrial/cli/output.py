"""Results go to stdout and all else to stderr."""

import io
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from rich.console import RenderableType

    from seatrial.evidence.verdict import TrialVerdict

FAILED, BAD_INPUT, UNDECIDED = 1, 2, 3
STATUS = {"pass": 0, "fail": FAILED, "inconclusive": UNDECIDED, "invalid": UNDECIDED}

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_began = _spoke = time.monotonic()
_LONGEST_SILENCE = 60


class _Stdout(io.FileIO):
    """A reader that has gone, as `head` does, must not turn a pass into status 1."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            if not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, "stdout") from None
            return super().write(data)


def open_streams() -> None:
    # A closed stream's number would go to the next file opened, and our messages into that file.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    raw, encoding = _Stdout(1, "w", closefd=False), getattr(sys.stdout, "encoding", None)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), encoding, "replace", line_buffering=True)


def say(text: str) -> None:
    """Unbuffered and silent on failure: a lost terminal must not stop a rollback."""
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))


def listed(heading: str, lines: Iterable[str]) -> str:
    """Empty if there are no lines."""
    body = "".join(f"\n  {line}" for line in lines)
    return body and heading + body


def progress(text: str) -> None:
    global _spoke
    _spoke = time.monotonic()
    minutes, seconds = divmod(int(_spoke - _began), 60)
    say(f"{minutes // 60}:{minutes % 60:02}:{seconds:02}  {text}")


@contextmanager
def working(what: str, quiet: float = 2) -> Iterator[None]:
    """Says `what` when there has been no progress for `quiet` seconds, and then ever less often."""
    done = threading.Event()

    def remind() -> None:
        patience = quiet
        while not done.wait(_spoke + patience - time.monotonic()):
            if time.monotonic() >= _spoke + patience:
                progress(f"{what} …")
                patience = min(2 * patience, _LONGEST_SILENCE)

    (thread := threading.Thread(target=remind, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def json(value: Mapping[str, object]) -> None:
    import msgspec

    from seatrial.phrase import plain

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value, enc_hook=plain)) + b"\n")
    sys.stdout.flush()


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
