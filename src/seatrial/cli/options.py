"""Reads options by the same rules as a plan."""

import re
from typing import TYPE_CHECKING, TypeVar

import typer

from seatrial import units
from seatrial.errors import BadInput

if TYPE_CHECKING:
    from pydantic import BaseModel

_Settings = TypeVar("_Settings", bound="BaseModel")

Text = str | None
Number = float | None
Whole = int | None
Pairs = list[str] | None


def option(help: str, metavar: str | None = None) -> typer.models.OptionInfo:
    found: typer.models.OptionInfo = typer.Option(help=help, metavar=metavar, show_default=False)
    return found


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


def pairs(given: list[str] | None) -> dict[str, str] | None:
    found = {}
    for each in given or []:
        if not (match := re.fullmatch(r"([^=:]+)[=:](.*)", each)):
            raise BadInput(f'"{each}" is not NAME=VALUE.')
        found[match[1].strip()] = match[2].strip()
    return found or None
