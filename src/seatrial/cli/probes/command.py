from typing import Annotated

from typer import Argument, Option

from seatrial.cli import output, reading


def command(
    run: Annotated[str, Argument(help="A shell command that prints one JSON object.")],
    metric: Annotated[list[str], Option(help="NAME=UNIT to take from it, such as rate=B/s.")],
    timeout: Annotated[str, Option(help="How long it may take.")] = "10min",
    json: output.Json = False,
) -> None:
    """Try a command of your own as a probe."""
    # Nothing is compared here, so which way is better has no effect.
    pairs = (it.partition("=") for it in metric)
    metrics = {name: {"unit": unit, "better": "higher"} for name, _, unit in pairs}
    reading.probe("command", json, command=run, metrics=metrics, timeout=timeout)
