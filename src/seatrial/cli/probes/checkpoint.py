from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output, reading
from seatrial.cli.probes.weights import Library, Model, Ranks, Size


def command(
    path: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A folder on the storage. Only new files are used."),
    ],
    model: Model = None,
    size: Size = None,
    library: Library = "seatrial",
    ranks: Ranks = 1,
    json: output.Json = False,
) -> None:
    """Time a durable save of a checkpoint, and a cold restore."""
    reading.probe(
        "checkpoint", json, path=str(path), model=model, size=size, library=library, ranks=ranks
    )
