"""The kinds of value that a plan holds."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
)

from seatrial import units
from seatrial.errors import BadInput
from seatrial.units import Unit

Location = tuple[str | int, ...]
Problem = tuple[Location, str]

MAX_CONCURRENCY = 50_000
MAX_TOKENS = 10_000_000


def _quantity(unit: Unit, kind: type[int] | type[float]) -> BeforeValidator:
    """A plan file gives text with a unit. The copy in the evidence gives base units."""
    return BeforeValidator(lambda it: kind(units.parse(it, unit)) if isinstance(it, str) else it)


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", text):
        raise BadInput(f'the name "{text}" may have only letters, digits, "-" and "_", up to 64.')
    return text


def _text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise BadInput("this must be text, and not empty.")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[^\s=\0]+", text):
        raise BadInput(f'"{text}" cannot be the name of an environment variable.')
    return text


def check_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != -1
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", text):
        raise BadInput(f'"{text}" is not an HTTP address, such as http://127.0.0.1:8000.')
    if parts.username or parts.query:
        raise BadInput("the URL must not carry a login or a query. Set SEATRIAL_API_KEY instead.")
    return text


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|127\.[0-9.]+|::1", urlsplit(url).hostname or ""))


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value):
            raise BadInput(f'the header "{name}" may hold only printable ASCII.')
        if name.lower() in ("content-length", "transfer-encoding", "accept-encoding"):
            raise BadInput(f'the header "{name}" is the client\'s to set.')
    return headers


OneOrMany = BeforeValidator(lambda it: it if isinstance(it, list) else [it])
Lower = BeforeValidator(lambda it: it.lower() if isinstance(it, str) else it)
Seconds = Annotated[float, Field(gt=0, le=366 * 86400), _quantity(Unit.SECONDS, float)]
Bytes = Annotated[int, Field(gt=0), _quantity(Unit.BYTES, int)]
Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, AfterValidator(_text)]
Concurrency = Annotated[int, Field(gt=0, le=MAX_CONCURRENCY)]
Tokens = Annotated[int, Field(gt=0, le=MAX_TOKENS)]
Variable = Annotated[str, AfterValidator(_variable)]
Url = Annotated[str, AfterValidator(check_url)]
Pause = Annotated[float, Field(ge=0, le=86400), _quantity(Unit.SECONDS, float)]
Share = Annotated[float, Field(ge=0, lt=1), _quantity(Unit.FRACTION, float)]
Rate = Annotated[float, Field(ge=1e-4, le=1e6), _quantity(Unit.REQUEST_RATE, float)]
Bandwidth = Annotated[float, Field(ge=1, le=1e18), _quantity(Unit.BANDWIDTH, float)]
TokenRate = Annotated[float, Field(ge=1e-3, le=1e12), _quantity(Unit.TOKEN_RATE, float)]
Headers = Annotated[dict[str, str], AfterValidator(_headers)]
Criteria = Annotated[list[str], OneOrMany]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
