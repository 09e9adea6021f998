"""Checks a run directory: its bytes against the signatures, its verdict against the records."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from seatrial.errors import BadInput, explain
from seatrial.evidence import rundir, signature
from seatrial.evidence.records import FORMAT, Evidence
from seatrial.evidence.verdict import TrialVerdict
from seatrial.judge import trial
from seatrial.phrase import plain
from seatrial.report import html
from seatrial.report.document import Report

# A later release may word the same finding better. What `verify` prints is recomputed.
_PROSE = {"detail", "caveats", "history", "meaning", "notes", "summary", "basis", "resource"}
_PROSE |= {"title", "evidence", "action", "gain", "outliers"}


@dataclass(frozen=True)
class Verification:
    seal: signature.Seal
    faults: list[str]
    verdict: TrialVerdict | None = None
    """As recomputed. None unless the evidence is intact."""
    plan_signers: Sequence[str] = ()
    report_checked: bool = False
    """The words and figures of report.html are those that the records give."""


def verify(folder: Path, signers: Sequence[str] = (), of_plan: Sequence[str] = ()) -> Verification:
    """`signers` must have signed the evidence, and `of_plan` the plan beforehand."""
    if not any((folder / name).exists() for name in (signature.MANIFEST, rundir.JOURNAL)):
        raise BadInput(f"{folder} is not a run directory: it has no {signature.MANIFEST}.")
    seal = signature.check(folder)
    if seal.faults:
        return Verification(seal, seal.faults)
    rundir.require_readable(folder)
    try:
        evidence, stated, approved = (
            rundir.load(folder),
            rundir.load_verdict(folder),
            plan_signers(folder),
        )
        verdict, page = (
            trial.judge(evidence),
            (folder / rundir.REPORT).read_text("utf-8", "replace"),
        )
    except (BadInput, OSError) as error:
        return Verification(seal, [explain(error)])
    if stated.rules != trial.RULES:
        raise BadInput(
            f"{folder} is intact, but was judged by rules {stated.rules}, and this Seatrial has "
            f"rules {trial.RULES}. Upgrade it to recompute the verdict."
        )
    faults = [
        f"{signature.MANIFEST} is not signed by {it}." for it in signers if it not in seal.signers
    ]
    faults += [f"The plan was not signed by {it}." for it in of_plan if it not in approved]
    claims = {
        rundir.VERDICT: [msgspec.to_builtins(it, enc_hook=plain) for it in (stated, verdict)],
        signature.MANIFEST: (seal.predicate, predicate(verdict)),
        rundir.REPORT: ({"verdict": html.stated_verdict(page)}, {"verdict": verdict.verdict}),
    }
    for name, (claimed, found) in claims.items():
        for difference in islice(_differences(claimed, found, ""), 1):
            faults.append(f"{name} does not follow from the records: {difference}.")
    if faults:
        return Verification(seal, faults)
    redrawn = html.render(sealed(evidence, verdict, seal.signers[0], approved), with_charts=False)
    return Verification(seal, [], verdict, approved, html.without_charts(page) == redrawn)


def sealed(
    evidence: Evidence, verdict: TrialVerdict, signer: str, of_plan: Sequence[str]
) -> Report:
    """The report as a trial leaves it, before anyone else has signed."""
    return Report(verdict, evidence, evidence.plan.language, [signer], of_plan, sealed=True)


def plan_signers(folder: Path) -> list[str]:
    path = folder / rundir.PLAN_SIGNATURES
    return (
        signature.plan_signers(path, (folder / rundir.PLAN).read_bytes()) if path.exists() else []
    )


def predicate(verdict: TrialVerdict) -> dict[str, object]:
    summary = {"name": verdict.name, "verdict": verdict.verdict, "labels": verdict.labels}
    return {**summary, "format": FORMAT, "rules": verdict.rules}


def _differences(stated: object, found: object, path: str) -> Iterator[str]:
    if isinstance(stated, dict) and isinstance(found, dict):
        for key in dict.fromkeys([*stated, *found]):
            if key not in _PROSE:
                yield from _differences(stated.get(key), found.get(key), f"{path}.{key}")
    elif isinstance(stated, list) and isinstance(found, list) and len(stated) == len(found):
        for position, pair in enumerate(zip(stated, found, strict=True)):
            yield from _differences(*pair, f"{path}[{position}]")
    elif isinstance(stated, float) and isinstance(found, int | float):
        if not math.isclose(stated, found, rel_tol=1e-6, abs_tol=1e-12):
            yield f"{path[1:]} is {stated}, and they give {found}"
    elif stated != found:
        yield f"{path[1:]} is {stated!r:.80}, and they give {found!r:.80}"
