"""Commands that work with a trial's evidence. None runs anything from it."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from seatrial.cli import output
from seatrial.errors import BadInput

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run directory.")]


def verify(
    folder: Folder,
    signer: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key that must have signed: its id or its PEM file."),
    ] = None,
    json: output.Json = False,
) -> None:
    """Check every file, and recompute the verdict. Exits 0 if intact, whatever the verdict."""
    from seatrial.evidence import keys
    from seatrial.trial import verify as checking

    found = checking.verify(folder, [keys.trusted(key) for key in signer or []])
    if not found.verdict:
        _not_intact(folder, found.faults, json)
    signers = found.seal.signers
    output.verdict(found.verdict, json, intact=True, signers=signers, signer_checked=bool(signer))
    if not json:
        print(f"Intact: {found.seal.files} files match, and the records give the same verdict.")
        print(f"Signed by {', '.join(signers)}.")
        if not signer:
            print("Only integrity was checked. To check who signed, give --signer KEY.")


def sign(
    folder: Folder,
    key: Annotated[
        Path | None, typer.Option(help="An Ed25519 private key in PEM form. [default: your own]")
    ] = None,
    json: output.Json = False,
) -> None:
    """Verify the evidence, then add your signature to it."""
    from seatrial.evidence import keys, signature
    from seatrial.trial import verify as checking

    found = checking.verify(folder)
    if not found.verdict:
        _not_intact(folder, found.faults, json)
    private = keys.private(key) if key else keys.own()
    signature.countersign(folder, private)
    output.verdict(found.verdict, json, signer=keys.identify(private))
    if not json:
        print(f"Signed with {keys.identify(private)}.")


def report(
    folder: Folder,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the HTML report afresh, here.")
    ] = None,
    json: output.Json = False,
) -> None:
    """Show the verdict that the records give, even those of a trial that was killed."""
    from seatrial.evidence import rundir, signature
    from seatrial.judge import trial
    from seatrial.report import html

    signed = (folder / signature.MANIFEST).exists()
    if signed and (faults := signature.check(folder).faults):
        _not_intact(folder, faults, json)
    if signed and out and out.resolve().is_relative_to(folder.resolve()):
        raise BadInput(f"{out} is inside signed evidence, and would break its signature.")
    evidence = rundir.load(folder)
    if not signed:
        output.say(f"{folder} is not signed, so nothing vouches for these records.")
        out = out or folder / rundir.REPORT
    verdict = trial.judge(evidence)
    if out:
        out.write_text(html.render(evidence, verdict, signer=None), encoding="utf-8")
    path = (out or folder / rundir.REPORT).absolute()
    output.verdict(verdict, json, report=str(path))
    if not json:
        print(f"Report: {path}")


def _not_intact(folder: Path, faults: list[str], json: bool) -> NoReturn:
    if json:
        output.json({"intact": False, "faults": faults, "metrics": {}})
    output.say("\n  ".join([f"{folder} does not verify:", *faults]))
    raise typer.Exit(output.FAILED)
