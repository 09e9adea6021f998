"""Options that carry a unit."""

from seatrial import units
from seatrial.errors import BadInput


def quantity(option: str, text: str, unit: units.Unit) -> float:
    try:
        value = units.parse(text, unit)
    except BadInput as error:
        raise BadInput(f"{option}: {error}") from None
    if value <= 0:
        raise BadInput(f"{option} must be above zero.")
    return value
