"""What an audit rule says."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from seatrial.evidence.host import Accelerator
from seatrial.phrase import Phrase, some

Status = Literal["fail", "warn", "unchecked"]


class Finding(Struct):
    """A failure is something broken. A warning is a setting that may cost speed."""

    status: Status
    evidence: str
    fix: str = ""
    rule: str = ""


Findings = Iterator[Finding]


def unchecked(what: str, devices: list[str], fix: str = "") -> Findings:
    """One finding for all the devices of which something is not known."""
    if devices:
        yield Finding(
            "unchecked",
            Phrase("{what} is not known for {devices}.", what=what, devices=some(devices)),
            fix,
        )


def card_name(card: Accelerator) -> str:
    return Phrase("card {id}", id=card.id)
