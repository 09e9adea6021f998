from pathlib import Path
from typing import Annotated

from typer import Argument

from seatrial.cli import output, reading
from seatrial.cli.options import option


def command(
    path: Annotated[
        Path, Argument(metavar="DIR", help="A folder on the storage. Only a new file is used.")
    ],
    size: Annotated[str, option("The size of that file.", "SIZE")] = "1GB",
    duration: Annotated[str, option("How long to read it for, in each pattern.", "TIME")] = "5s",
    block_sizes: Annotated[
        str | None, option("Also read at random, as in 4KiB,1MiB.", "SIZE,...")
    ] = None,
    queue_depths: Annotated[str, option("For each of those block sizes.", "N,...")] = "1,32",
    model: Annotated[
        str | None, option("Also read KV blocks of this config.json.", "MODEL")
    ] = None,
    block_tokens: Annotated[int, option("Tokens in such a block.", "N")] = 16,
    kv_dtype: Annotated[str | None, option("Of the KV. [default: the model's]", "DTYPE")] = None,
    precondition: Annotated[str | None, option("Rewrite the file this long first.", "TIME")] = None,
    tool: Annotated[str, option("fio, directio, or auto for fio if it is there.", "NAME")] = "auto",
    json: output.Json = False,
) -> None:
    """Measure bandwidth, IOPS and latency with direct I/O."""
    reading.probe(
        "storage",
        json,
        path=str(path),
        size=size,
        duration=duration,
        block_sizes=block_sizes and block_sizes.split(","),
        queue_depths=queue_depths.split(","),
        model=model,
        block_tokens=block_tokens,
        kv_dtype=kv_dtype,
        precondition=precondition,
        tool=tool,
    )
