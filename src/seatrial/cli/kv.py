"""The commands that look after a KV store."""

import os
from collections import Counter
from typing import Annotated

import typer

from seatrial.cli import output, reading
from seatrial.errors import BadInput
from seatrial.units import Unit, show

app = typer.Typer(no_args_is_help=True, help="Look after a KV store.")
Tiers = Annotated[
    list[str] | None,
    typer.Argument(help="Folders or s3:// tiers. [default: SEATRIAL_KV_TIERS]", show_default=False),
]


@app.command()
def status(tiers: Tiers = None, json: output.Json = False) -> None:
    """Show what each tier holds."""
    line = "{blocks} blocks, {held_bytes} of KV. {used_bytes} used, in {segments} segments."
    _each("status", tiers, json, line)


@app.command()
def check(tiers: Tiers = None, json: output.Json = False) -> None:
    """Read every block, and strike out those that are damaged. Exits 1 if any was."""
    if _each("check", tiers, json, "{blocks} blocks read, {bad_blocks} damaged.")["bad_blocks"]:
        raise typer.Exit(output.FAILED)


@app.command()
def clear(tiers: Tiers = None, json: output.Json = False) -> None:
    """Delete every block. Refuses a folder that is not a store's, and leaves other files."""
    _each("clear", tiers, json, "deleted {segments} segments, {used_bytes}.")


def _each(action: str, tiers: list[str] | None, json: bool, line: str) -> Counter[str]:
    from string import Formatter

    from seatrial.kv import upkeep

    if not any(named := tiers or [os.environ.get("SEATRIAL_KV_TIERS", "")]):
        raise BadInput(f"Name a tier, as in: seatrial kv {action} /nvme/kv")
    names = [name for _, name, _, _ in Formatter().parse(line) if name]
    found, total = {}, Counter[str]()
    for place in upkeep.places(named, lambda it: output.progress(reading.printable(it))):
        counts = getattr(place, action)()
        found[place.name] = own = {name: counts[name] for name in names}
        total.update(own)
        if not json:
            shown = {it: show(own[it], Unit.BYTES if "bytes" in it else Unit.COUNT) for it in own}
            print(reading.printable(f"{place.name}: {line.format_map(shown)}"))
    if json:
        judged = {"verdict": "fail" if total["bad_blocks"] else "pass"} if action == "check" else {}
        output.json({"metrics": {f"kv.{it}": total[it] for it in names}, "tiers": found, **judged})
    return total
