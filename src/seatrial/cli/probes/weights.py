from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output, reading
from seatrial.cli.options import option

Model = Annotated[str | None, option("A folder or hub id. [default: a synthetic model]", "MODEL")]
Size = Annotated[str | None, option("Of the synthetic model. [default: 1GB]", "SIZE")]
Library = Annotated[str, option("seatrial, or safetensors for the stock library.", "NAME")]
Ranks = Annotated[int, option("Processes that work at once, each on its own share.", "N")]


def command(
    path: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A folder on the storage, or a model's own folder."),
    ],
    model: Model = None,
    size: Size = None,
    library: Library = "seatrial",
    ranks: Ranks = 1,
    json: output.Json = False,
) -> None:
    """Time a cold load of a model."""
    reading.probe(
        "weights", json, path=str(path), model=model, size=size, library=library, ranks=ranks
    )
