"""Commands that run a trial."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new folder for the evidence. [default: runs/NAME-TIME]"),
]


def run(
    plan: Annotated[Path, typer.Argument(help="The plan, in YAML.")],
    out: Out = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="After a pass, leave the arms applied.")
    ] = False,
    json: output.Json = False,
) -> None:
    """Run a plan's gates in order, and sign the evidence."""
    from seatrial.plan import reader

    source = reader.read(plan)

    from seatrial.evidence.rundir import REPORT
    from seatrial.nodes import LocalNode
    from seatrial.trial import runner

    out = (out or _new_folder(source.plan.name)).absolute()
    ending = runner.run(source, out, LocalNode(), output.progress, keep=keep)
    output.verdict(ending.verdict, json, directory=str(out), report=str(out / REPORT))
    if not json:
        print(f"Report: {out / REPORT}")
    raise typer.Exit(
        output.BAD_INPUT if ending.bad_input else output.STATUS[ending.verdict.verdict]
    )


def demo(
    emulated: Annotated[
        bool, typer.Option("--emulated", help="Emulate the accelerator: no torch, no download.")
    ] = False,
    out: Out = None,
    json: output.Json = False,
) -> None:
    """Run a whole small trial on this machine: does restoring KV from disk beat recomputing it?"""
    from seatrial.trial.demo import staged

    out = out or _new_folder("demo")
    with staged(out, output.progress, emulated=emulated) as plan:
        run(plan, out, json=json)


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name)[:50]
    return Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}")
