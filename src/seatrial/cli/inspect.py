"""The command that describes a machine."""

from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli import output, reading
from seatrial.cli.options import option, require_room


def inspect(
    source: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE|DIR", help="Read a tool's saved output, or a folder of them."
        ),
    ] = None,
    save: Annotated[Path | None, option("Keep the raw output in this folder.", "DIR")] = None,
    path: Annotated[
        list[Path] | None, option("Show the devices behind this folder.", "DIR")
    ] = None,
    require: Annotated[
        list[str] | None, option('Such as "accelerators.count == 8". One or more.', "CRITERION")
    ] = None,
    json: output.Json = False,
) -> None:
    """List a machine's hardware and audit its configuration. Changes nothing."""
    from seatrial.evidence.verdict import worst
    from seatrial.judge import audit, inventory
    from seatrial.metrics import HOST
    from seatrial.report import host as described
    from seatrial.trial import inspection
    from seatrial.units import show

    if save and not source:
        save.mkdir(parents=True, exist_ok=True)
        require_room(save / "any")
    with output.working("Taking the inventory"):
        host = inspection.inspect(source, save, path or [])
    tally, notes = inventory.tally(host), list(inventory.gaps(host))
    results = [inspection.judge(tally, text) for text in require or []]
    verdict = worst(result.verdict for result in results) if results else None
    if json:
        judged = {"verdict": verdict, "results": results} if verdict else {}
        facts = {"texts": tally.texts, "host": host, "findings": audit.findings(host)}
        output.json({"metrics": tally.values, **facts, "notes": notes, **judged})
    else:
        for heading, lines in described.sections(host).items():
            print(heading, *(f"  {reading.printable(line)}" for line in lines), "", sep="\n")
        quiet = {f"audit.{rule.__name__}" for rule in audit.RULES}
        reading.table({it: tally.values[it] for it in tally.values if it not in quiet}, HOST)
        for result in results:
            measured = result.text or show(result.value, result.unit)
            print(reading.printable(f"{result.verdict}: {result.criterion} ({measured})"))
        for note in notes:
            output.say(reading.printable(note))
    raise typer.Exit(output.STATUS[verdict or "pass"])
