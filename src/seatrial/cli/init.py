"""The command that writes a first plan."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output
from seatrial.cli.options import Text, option, require_room


def init(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="A new file.")] = Path("plan.yaml"),
    url: Annotated[Text, option("A running engine. [default: the emulated one]", "URL")] = None,
    model: Annotated[Text, option("Its model, if it serves several.", "NAME")] = None,
    path: Annotated[
        list[Path] | None,
        option("A folder on each disk to test. The first holds KV. [default: the plan's]", "DIR"),
    ] = None,
    json: output.Json = False,
) -> None:
    """Write a commented plan that fits this host."""
    from seatrial.trial.init import write

    require_room(plan)
    with output.working("Looking at this host"):
        write(plan, path or [], url, model)
    if json:
        output.json({"metrics": {}, "plan": str(plan)})
    else:
        print(f"Wrote {plan}, for {url or 'an emulated engine'}. Its limits are placeholders.")
        print(f"Next: seatrial run {shlex.quote(str(plan))}")
