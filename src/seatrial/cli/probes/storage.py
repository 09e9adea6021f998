from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seatrial.cli import output, reading


def command(
    path: Annotated[Path, Argument(help="A folder on the storage. Only a new file is used.")],
    size: Annotated[str, Option(help="The size of that file.")] = "1GB",
    duration: Annotated[str, Option(help="How long to read it for, in each pattern.")] = "5s",
    block_sizes: Annotated[str | None, Option(help="Also read at random, as in 4KiB,1MiB.")] = None,
    queue_depths: Annotated[str, Option(help="For each of those block sizes.")] = "1,32",
    model: Annotated[str | None, Option(help="Also read KV blocks of this config.json.")] = None,
    block_tokens: Annotated[int, Option(help="Tokens in such a block.")] = 16,
    kv_dtype: Annotated[str | None, Option(help="If it is not the model's own.")] = None,
    precondition: Annotated[str | None, Option(help="Rewrite the file this long first.")] = None,
    tool: Annotated[str, Option(help="fio, directio, or auto for fio if it is there.")] = "auto",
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
