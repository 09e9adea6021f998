"""Reads options by the same rules as a plan."""

from typing import TYPE_CHECKING, TypeVar

from seatrial import units
from seatrial.errors import BadInput

if TYPE_CHECKING:
    from pydantic import BaseModel

_Settings = TypeVar("_Settings", bound="BaseModel")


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
