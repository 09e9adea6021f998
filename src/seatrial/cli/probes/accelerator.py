from typing import Annotated

from typer import Option

from seatrial.cli import output, reading


def command(
    device: Annotated[str | None, Option(help="torch's name for the kind, such as npu.")] = None,
    dtype: Annotated[str, Option(help="bfloat16, float16 or float32.")] = "bfloat16",
    matrix: Annotated[int, Option(help="The side of the square matrices.")] = 8192,
    size: Annotated[str, Option(help="The size of each copy.")] = "1GiB",
    duration: Annotated[str, Option(help="Of each measurement on each card.")] = "2s",
    python: Annotated[str | None, Option(help="A Python that has the vendor's torch.")] = None,
    json: output.Json = False,
) -> None:
    """Measure matrix throughput, memory bandwidth and host copies on every card."""
    work = {"dtype": dtype, "matrix": matrix, "size": size, "duration": duration}
    reading.probe("accelerator", json, device=device, python=python, **work)
