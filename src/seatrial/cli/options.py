"""Reads options by the same rules as a plan."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from seatrial import units
from seatrial.errors import BadInput

if TYPE_CHECKING:
    from pydantic import BaseModel

_Settings = TypeVar("_Settings", bound="BaseModel")
_ROOM = 16 * 10**6

Text = str | None
Number = float | None
Whole = int | None
Pairs = list[str] | None


def option(help: str, metavar: str | None = None) -> typer.models.OptionInfo:
    found: typer.models.OptionInfo = typer.Option(help=help, metavar=metavar)
    return found


def flag(name: str, help: str) -> typer.models.OptionInfo:
    found: typer.models.OptionInfo = typer.Option(name, help=help)
    return found


TimeUnit = Annotated[Text, option("Of the trace's times.", "s|ms|us|ns")]
BlockTokens = Annotated[Whole, option("The tokens behind each of the trace's hashes.", "N")]
Columns = Annotated[Pairs, option("The trace's time, input, output or hashes.", "ROLE=NAME")]


def settings(kind: type[_Settings], /, **given: object) -> _Settings:
    """Options that were left out, as None, take the plan's defaults."""
    from pydantic import ValidationError

    try:
        return kind.model_validate({key: it for key, it in given.items() if it is not None})
    except ValidationError as error:
        first = error.errors()[0]
        option = "".join(f"--{key}".replace("_", "-") for key in first["loc"][:1])
        if first["type"] == "extra_forbidden" and len(first["loc"]) == 1:
            raise BadInput(f"{option} does not go with the other options.") from None
        if cause := first.get("ctx", {}).get("error"):
            raise BadInput(f"{option}: {cause}" if option else str(cause)) from None
        raise BadInput(f"{option} {first['msg'].removeprefix('Input ')}.") from None


def quantity(option: str, text: str, unit: units.Unit) -> float:
    try:
        value = units.parse(text, unit)
    except BadInput as error:
        raise BadInput(f"{option}: {error}") from None
    if value <= 0:
        raise BadInput(f"{option} must be above zero.")
    return value


def require_room(*files: Path) -> None:
    """Before the long work, and before a full disk can cut short a file that was there."""
    from seatrial.measure import scratch

    for file in files:
        if file.is_file() or not file.exists():  # Not a pipe or a terminal.
            scratch.require_space(file.resolve().parent, _ROOM)


def pairs(given: list[str] | None) -> dict[str, str] | None:
    found = {}
    for each in given or []:
        if not (match := re.fullmatch(r"([^=:]+)[=:](.*)", each)):
            raise BadInput(f'"{each}" is not NAME=VALUE.')
        found[match[1].strip()] = match[2].strip()
    return found or None
