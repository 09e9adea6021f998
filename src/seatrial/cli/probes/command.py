from typing import Annotated

from typer import Argument

from seatrial.cli import output, reading
from seatrial.cli.options import option


def command(
    run: Annotated[
        str, Argument(metavar="COMMAND", help="A shell command that prints one JSON object.")
    ],
    metric: Annotated[
        list[str], option("To take from it, such as rate=B/s. One or more.", "NAME=UNIT")
    ],
    timeout: Annotated[str, option("How long it may take.", "TIME")] = "10min",
    json: output.Json = False,
) -> None:
    """Try a command of your own as a probe."""
    # Nothing is compared here, so which way is better has no effect.
    pairs = (it.partition("=") for it in metric)
    metrics = {name: {"unit": unit, "better": "higher"} for name, _, unit in pairs}
    reading.probe("command", json, command=run, metrics=metrics, timeout=timeout)
