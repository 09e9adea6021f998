"""Every attempt at a plan, kept by the plan's name so that editing it does not clear them."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from seatrial.errors import naming
from seatrial.evidence.records import Attempt
from seatrial.evidence.verdict import TrialVerdict
from seatrial.plan.schema import Plan
from seatrial.trial import state


class Entry(msgspec.Struct):
    started: str
    directory: str
    digest: str
    noise_only: bool
    verdict: str = "unfinished"
    seconds: float | None = None
    noise: dict[str, float] = {}


def entries(plan: Plan) -> list[Entry]:
    """An attempt is written when it starts, so that no kill erases it, and again at its end."""
    found = {}
    with suppress(FileNotFoundError):
        for line in _path(plan).read_bytes().splitlines():
            with suppress(msgspec.DecodeError):  # A line that a power cut left short.
                entry = msgspec.json.decode(line, type=Entry)
                found[entry.started, entry.directory] = entry
    return list(found.values())


def earlier(plan: Plan) -> list[Attempt]:
    digest = state.digest(plan)
    return [
        Attempt(entry.started, entry.directory, entry.digest == digest, entry.verdict)
        for entry in entries(plan)
        if not (entry.noise_only or plan.noise_only)
    ]


def note(
    plan: Plan, started: str, out: Path, ended: tuple[TrialVerdict, float] | None = None
) -> None:
    entry = Entry(started, str(out), state.digest(plan), plan.noise_only)
    if ended:
        verdict, entry.seconds = ended
        results = [result for gate in verdict.gates for result in gate.results]
        entry.verdict = verdict.verdict
        entry.noise = {it.metric: it.noise for it in results if it.noise is not None}
    with naming(path := _path(plan)), path.open("ab") as file:
        file.write(b"\n" + msgspec.json.encode(entry))


def _path(plan: Plan) -> Path:
    return state.folder("attempts") / f"{hashlib.sha256(plan.name.encode()).hexdigest()[:32]}.jsonl"
