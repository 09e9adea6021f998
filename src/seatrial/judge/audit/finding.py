"""What an audit rule says."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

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
        yield Finding("unchecked", f"{what} is not known for {some(devices)}.", fix)


def some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
