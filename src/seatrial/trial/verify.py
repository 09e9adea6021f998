"""Checks a run directory: its bytes against the signatures, its verdict against the records."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from seatrial.errors import BadInput, explain
from seatrial.evidence import rundir, signature
from seatrial.evidence.verdict import TrialVerdict
from seatrial.judge import trial

_PROSE = {"detail", "caveats"}  # A later release may word the same finding better.


@dataclass(frozen=True)
class Verification:
    seal: signature.Seal
    faults: list[str]
    verdict: TrialVerdict | None = None
    """As recomputed. None unless the evidence is intact."""


def verify(folder: Path, trusted: Sequence[str] = ()) -> Verification:
    if not any((folder / name).exists() for name in (signature.MANIFEST, rundir.JOURNAL)):
        raise BadInput(f"{folder} is not a run directory: it has no {signature.MANIFEST}.")
    seal = signature.check(folder)
    if seal.faults:
        return Verification(seal, seal.faults)
    if absent := [key for key in trusted if key not in seal.signers]:
        return Verification(
            seal, [f"{signature.MANIFEST} is not signed by {key}." for key in absent]
        )
    rundir.require_readable(folder)
    try:
        stated, recomputed = rundir.load_verdict(folder), trial.judge(rundir.load(folder))
    except (BadInput, OSError) as error:
        return Verification(seal, [explain(error)])
    if stated.rules != trial.RULES:
        raise BadInput(
            f"{folder} is intact, but was judged by rules {stated.rules}, and this Seatrial has "
            f"rules {trial.RULES}. Upgrade it to recompute the verdict."
        )
    for difference in _differences(
        msgspec.to_builtins(stated), msgspec.to_builtins(recomputed), ""
    ):
        return Verification(
            seal, [f"{rundir.VERDICT} does not follow from the records: {difference}."]
        )
    return Verification(seal, [], recomputed)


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
