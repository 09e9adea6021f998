from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output, reading

Model = Annotated[str | None, typer.Option(help="A folder or hub id. [default: a synthetic model]")]
Size = Annotated[str | None, typer.Option(help="Of the synthetic model. [default: 1GB]")]
Library = Annotated[str, typer.Option(help="seatrial, or safetensors for the stock library.")]
Ranks = Annotated[int, typer.Option(help="Processes that work at once, each on its own share.")]


def command(
    path: Annotated[Path, typer.Argument(help="A folder on the storage, or a model's own folder.")],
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
