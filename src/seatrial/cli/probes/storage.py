from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output, reading


def command(
    path: Annotated[Path, typer.Argument(help="A folder on the storage. Only a new file is used.")],
    size: Annotated[str, typer.Option(help="The size of that file.")] = "1GB",
    duration: Annotated[str, typer.Option(help="How long to read it for.")] = "5s",
    json: output.Json = False,
) -> None:
    """Measure sequential write and read bandwidth with direct I/O."""
    reading.probe("storage", json, path=str(path), size=size, duration=duration)
