from typing import Annotated

from seatrial.cli import output, reading
from seatrial.cli.options import option


def command(
    device: Annotated[str | None, option("torch's name for the kind, such as npu.", "NAME")] = None,
    dtype: Annotated[str, option("bfloat16, float16 or float32.", "DTYPE")] = "bfloat16",
    matrix: Annotated[int, option("The side of the square matrices.", "N")] = 8192,
    size: Annotated[str, option("The size of each copy.", "SIZE")] = "1GiB",
    duration: Annotated[str, option("Of each measurement on each card.", "TIME")] = "2s",
    python: Annotated[str | None, option("A Python that has the vendor's torch.", "FILE")] = None,
    json: output.Json = False,
) -> None:
    """Measure each card's compute, memory and host copies."""
    work = {"dtype": dtype, "matrix": matrix, "size": size, "duration": duration}
    reading.probe("accelerator", json, device=device, python=python, **work)
