"""The `seatrial` command. Each command imports what it needs, so that help is instant."""

import io
import sys
import traceback
from typing import Annotated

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
app.command()(trial.demo)
app.command()(init.init)
app.command()(trial.run)
app.command()(trial.recover)
app.command()(trial.reproduce)
app.command()(trial.schema)
app.command()(evidence.compare)
app.command()(evidence.verify)
app.command()(evidence.report)
app.command()(evidence.sign)
app.command()(inspect.inspect)
app.command()(load.load)
app.command()(size.size)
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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="seatrial")
    except (BadInput, OSError) as error:
        output.say(explain(error))
        if "--json" in sys.argv:
            output.json({"error": explain(error), "metrics": {}})
        sys.exit(output.BAD_INPUT)
    except Exception:  # A bug of ours. Python's own status, 1, would read as a failed trial.
        traceback.print_exc()
        sys.exit(output.UNDECIDED)
