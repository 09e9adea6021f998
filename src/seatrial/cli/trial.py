"""Commands that run a trial, or clear up after one."""

import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.cli import output
from seatrial.cli.evidence import Folder
from seatrial.cli.options import flag, option
from seatrial.errors import BadInput

if TYPE_CHECKING:
    from seatrial.plan.reader import PlanFile
    from seatrial.trial.runner import Ending

Out = Annotated[
    Path | None,
    option("A new folder for the evidence. [default: runs/NAME-TIME]", "DIR"),
]


def run(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="The plan, in YAML.")],
    out: Out = None,
    resume: Annotated[bool, flag("--resume", "Go on with an interrupted trial.")] = False,
    dry_run: Annotated[bool, flag("--dry-run", "Say what it would do, and stop.")] = False,
    aa: Annotated[bool, flag("--aa", "Measure the noise: the baseline against itself.")] = False,
    keep: Annotated[bool, flag("--keep", "After a pass, leave the arms applied.")] = False,
    json: output.Json = False,
) -> None:
    """Run a plan's gates in order, and sign the evidence."""
    from dataclasses import replace

    from seatrial.plan import reader

    source = reader.read(plan)
    if aa:
        source = replace(source, plan=source.plan.against_itself())
    if dry_run:
        _forecast(source, json)
        return
    if resume and not out:
        from seatrial.trial.resume import latest

        out = latest(source.plan)
    ending, out = _trial(source, out, keep=keep and not aa, resumed=resume)
    _show(ending, out, json)
    status = output.STATUS[ending.verdict.verdict]
    measured_noise = aa and ending.verdict.verdict == "inconclusive"
    raise typer.Exit(output.BAD_INPUT if ending.bad_input else 0 if measured_noise else status)


def demo(
    emulated: Annotated[bool, flag("--emulated", "With no torch and no download.")] = False,
    out: Out = None,
    json: output.Json = False,
) -> None:
    """Run a whole small trial on this machine.

    It asks whether restoring KV from the disk beats recomputing it.
    """
    from seatrial.trial.demo import staged

    out = out or _new_folder("demo")
    with staged(out, output.progress, emulated=emulated) as plan:
        run(plan, out, json=json)


def recover(
    forget: Annotated[bool, flag("--forget", "You undid it yourself: run nothing.")] = False,
    json: output.Json = False,
) -> None:
    """Undo what a killed trial left applied."""
    from seatrial.nodes import Shell
    from seatrial.trial import undo

    found, failures = 0, []
    for ledger in undo.abandoned():
        found += len(ledger.debts.steps)
        if forget:
            ledger.forgive()
        failures += undo.recover(ledger, Shell(), output.progress)
    for host in undo.elsewhere():
        output.say(f"A trial on {host} has changes in force. Run `seatrial recover` there.")
    for failure in failures:
        output.say(f"{failure}\nPut it right and try again, or undo it yourself and give --forget.")
    if json:
        output.json({"metrics": {"changes.found": found, "changes.left": len(failures)}})
    elif not failures:
        done = f"{'Forgot' if forget else 'Undid'} {found} change{'s' * (found > 1)}."
        print(done if found else "Nothing was left applied.")
    raise typer.Exit(output.FAILED if failures else 0)


def reproduce(
    folder: Folder,
    out: Out = None,
    plan: Annotated[Path | None, option("Your copy of its plan, secrets and all.", "PLAN")] = None,
    yes: Annotated[bool, flag("--yes", "Run its commands without asking.")] = False,
    json: output.Json = False,
) -> None:
    """Run a bundle's plan again from this folder. Exits 0 if the results agree."""
    from seatrial.evidence import rundir
    from seatrial.trial import reproduce as again
    from seatrial.trial.verify import verify

    with output.working(f"Verifying {folder}"):
        original = verify(folder)
    if not original.verdict:
        raise BadInput(output.listed(f"{folder} does not verify:", original.faults))
    source = again.plan_of(folder, plan)
    before = rundir.load(folder)
    effects = output.listed(f"As you, from {source.folder}, this will:", again.effects(before.plan))
    output.say(effects or "This will only take an inventory.")
    if not yes:
        output.say("Run it? [y/N]")
        if not sys.stdin or sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise BadInput("Nothing was run. Answer y, or give --yes.")
    ending, out = _trial(source, out)
    changes = again.environment_changes(before.environment, rundir.load(out).environment)
    differences = list(again.disagreements(original.verdict, ending.verdict))
    _show(ending, out, json, agrees=not differences, disagreements=differences, environment=changes)
    if not json:
        print(output.listed("The environment differs:", changes) or "The environment is the same.")
        print(output.listed("The results disagree:", differences) or "The results agree.")
    raise typer.Exit(output.BAD_INPUT if ending.bad_input else output.FAILED if differences else 0)


def schema() -> None:
    """Print the JSON Schema of plans, for an editor."""
    from seatrial.plan.editors import json_schema

    output.json(json_schema())


def _trial(
    source: "PlanFile", out: Path | None, *, keep: bool = False, resumed: bool = False
) -> tuple["Ending", Path]:
    from seatrial.trial import runner

    out = (out or _new_folder(source.plan.name)).absolute()
    with output.working("Still running", quiet=15):
        return runner.run(source, out, output.progress, keep=keep, resumed=resumed), out


def _show(ending: "Ending", out: Path, json: bool, **extra: object) -> None:
    from seatrial.evidence.rundir import REPORT

    output.verdict(ending.verdict, json, directory=str(out), report=str(out / REPORT), **extra)
    if not json:
        print(f"Report: {out / REPORT}")


def _forecast(source: "PlanFile", json: bool) -> None:
    from seatrial.trial import forecast, preflight
    from seatrial.trial.station import stations

    with stations(source.plan, source.folder) as fleet:
        found = forecast.dry_run(source.plan, preflight.check(source, fleet), fleet.names)
    preflight.approval(source)
    if json:
        output.json({"metrics": found.metrics, "forecast": found.lines})
    else:
        print("\n".join(found.lines))


def _new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name)[:50]
    return Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}")
