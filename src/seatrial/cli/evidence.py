"""Commands that work with a trial's evidence. None runs anything from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.cli import output
from seatrial.cli.options import option, require_room

if TYPE_CHECKING:
    from seatrial.evidence.verdict import TrialVerdict
    from seatrial.trial.verify import Verification

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run directory.")]
Formats = Annotated[
    list[str] | None,
    typer.Option("--format", metavar="NAME", help="html, markdown, junit or csv. One or more."),
]
Outs = Annotated[
    list[Path] | None,
    option("Where to write: .html, .md, .xml or .csv. One or more.", "FILE"),
]
Language = Annotated[str | None, option("The language of the files.", "en|zh")]
Keys = list[str] | None


def compare(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="[ARM=]FILE", help="CSV, vLLM or AIPerf results, or run directories."
        ),
    ],
    require: Annotated[
        list[str], option('Such as "ttft.p50 improves >= 25%". One or more.', "CRITERION")
    ],
    arms: Annotated[
        str | None,
        option("Which arms, baseline first. [default: as they come]", "A,B"),
    ] = None,
    format: Formats = None,
    out: Outs = None,
    lang: Language = None,
    json: output.Json = False,
) -> None:
    """Judge runs made earlier or elsewhere. Runs pair up in the order given."""
    from seatrial.report import formats
    from seatrial.report.document import Report
    from seatrial.trial import compare as judging

    chosen = formats.choose(format or [], out or [], lang, Path("comparison"))
    formats.spare(list(chosen), [path for _, path in judging.named_files(files)])
    require_room(*chosen)
    named = [arm.strip() for arm in arms.split(",")] if arms else []
    with output.working("Comparing"):
        verdict = judging.compare(files, require, named)
        formats.write(Report(verdict, language=lang or "en"), chosen)
    _written(verdict, list(chosen), json)
    raise typer.Exit(output.STATUS[verdict.verdict])


def verify(
    folder: Folder,
    signer: Annotated[
        Keys, option("A key that must have signed: its id or PEM file.", "KEY")
    ] = None,
    plan_signer: Annotated[
        Keys, option("A key that must have signed the plan beforehand.", "KEY")
    ] = None,
    json: output.Json = False,
) -> None:
    """Check every file, and recompute the verdict. Exits 0 if intact, whatever the verdict."""
    from seatrial.evidence import keys
    from seatrial.trial import verify as checking

    trusted = ([keys.trusted(key) for key in given or []] for given in (signer, plan_signer))
    with output.working(f"Verifying {folder}"):
        found = checking.verify(folder, *trusted)
    _require_intact(folder, found.faults, json)
    _show(found, json, signer_checked=bool(signer))
    if not (json or signer):
        print("Only integrity was checked. To check who signed, give --signer KEY.")


def key(json: output.Json = False) -> None:
    """Print your public key, for others to verify with."""
    from seatrial.evidence import keys

    signer = keys.identify(keys.own())
    if json:
        output.json({"signer": signer, "metrics": {}})
    else:
        print(signer)


def sign(
    path: Annotated[
        Path, typer.Argument(metavar="DIR|PLAN", help="Evidence, or a plan yet to run.")
    ],
    key: Annotated[
        Path | None, option("An Ed25519 private key in PEM form. [default: your own]", "FILE")
    ] = None,
    json: output.Json = False,
) -> None:
    """Sign a plan beforehand, or evidence that verifies."""
    from seatrial.evidence import keys, rundir, signature
    from seatrial.plan import reader
    from seatrial.trial import verify as checking

    private = keys.private(key) if key else keys.own()
    signer, envelope = keys.identify(private), path / signature.MANIFEST
    if path.is_dir():
        with output.working(f"Verifying {path}"):
            found = checking.verify(path)
        _require_intact(path, found.faults, json)
        signature.countersign(envelope, private)
        _show(found, json, signer=signer)
    else:
        envelope = signature.beside(path)
        signature.sign_plan(envelope, rundir.plan_json(reader.read(path).plan), private)
        if json:
            output.json({"signer": signer, "metrics": {}})
    if not json:
        print(f"Added the signature of {signer} to {envelope}.")


def _show(found: "Verification", json: bool, **extra: object) -> None:
    assert found.verdict
    signers = {"signers": found.seal.signers, "plan_signers": found.plan_signers}
    output.verdict(
        found.verdict, json, intact=True, report_checked=found.report_checked, **signers, **extra
    )
    if not found.report_checked:
        output.say(
            "report.html is not what this Seatrial draws from the records: it was edited, or drawn "
            "by another release. Trust the one from `seatrial report --out FILE`."
        )
    if not json:
        print(f"Intact: {found.seal.files} files match, and the records give the same verdict.")
        print(f"Signed by {', '.join(found.seal.signers)}.")
        if found.plan_signers:
            print(f"The plan was signed by {', '.join(found.plan_signers)}.")


def report(
    folder: Folder,
    format: Formats = None,
    out: Outs = None,
    lang: Language = None,
    json: output.Json = False,
) -> None:
    """Show a trial's verdict, and write it as a report.

    Even a killed trial has one. Files go beside DIR unless --out names them, so that its signature
    holds.
    """
    from seatrial.evidence import rundir, signature
    from seatrial.judge import trial
    from seatrial.report import formats
    from seatrial.report.document import Report
    from seatrial.trial.verify import plan_signers

    files = formats.choose(format or [], out or [], lang, folder.resolve())
    formats.spare(list(files), [folder])
    require_room(*files)
    with output.working(f"Judging {folder}"):
        seal = signature.check(folder) if (folder / signature.MANIFEST).exists() else None
        _require_intact(folder, seal.faults if seal else [], json)
        evidence = rundir.load(folder)
        if not seal:
            output.say(f"{folder} is not signed, so nothing vouches for these records.")
            files = files or {folder / rundir.REPORT: "html"}
        verdict, language = trial.judge(evidence), lang or evidence.plan.language
        signers = (seal.signers, plan_signers(folder)) if seal else ((), ())
        formats.write(Report(verdict, evidence, language, *signers), files)
    _written(verdict, list(files) or [folder / rundir.REPORT], json)


def _written(verdict: "TrialVerdict", files: list[Path], json: bool) -> None:
    paths = [str(path.absolute()) for path in files]
    output.verdict(verdict, json, **({"report": paths[0], "reports": paths} if paths else {}))
    for path in [] if json else paths:
        print(f"Report: {path}")


def _require_intact(folder: Path, faults: list[str], json: bool) -> None:
    if not faults:
        return
    if json:
        output.json({"intact": False, "faults": faults, "metrics": {}})
    output.say(output.listed(f"{folder} does not verify:", faults))
    raise typer.Exit(output.FAILED)
