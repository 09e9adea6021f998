"""The `seatrial` command. Each command imports what it needs, so that help is instant."""

import sys
import traceback
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from seatrial import __version__
from seatrial.cli import evidence, init, inspect, kv, load, output, probes, serve, size, trial
from seatrial.errors import BadInput, explain

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# In the order of the job: plan, run, hand over, and then the single measurements.
app.command()(trial.demo)
app.command()(size.size)
app.command()(init.init)
app.command()(trial.schema)
app.command()(trial.run)
app.command()(trial.recover)
app.command()(evidence.report)
app.command()(evidence.key)
app.command()(evidence.sign)
app.command()(evidence.verify)
app.command()(trial.reproduce)
app.command()(evidence.compare)
app.command()(inspect.inspect)
app.command()(load.load)
app.command()(serve.serve)
app.add_typer(probes.app, name="probe")
app.add_typer(kv.app, name="kv")


def _version(asked: bool) -> None:
    if asked:
        print(f"seatrial {__version__}")
        raise typer.Exit


@app.callback()
def _seatrial(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Prove whether an LLM inference platform, or a change to it, deserves acceptance.

    Exit status: 0 passed or done, 1 failed, 2 bad input, 3 inconclusive or invalid.
    """


def main() -> None:
    output.open_streams()
    try:
        app(prog_name="seatrial")
    except (BadInput, OSError) as error:
        _refuse(explain(error))
    except Exception as error:
        if str(error) == "Could not determine home directory.":  # From any Path.expanduser.
            _refuse('A path begins with "~", and that home folder is unknown. Write it in full.')
        output.say(traceback.format_exc())
        sys.exit(output.UNDECIDED)  # A bug of ours. Python's own 1 would read as a failed trial.


def _refuse(message: str) -> NoReturn:
    output.say(message)
    if "--json" in sys.argv:
        with suppress(OSError):
            output.json({"error": message, "metrics": {}})
    sys.exit(output.BAD_INPUT)
