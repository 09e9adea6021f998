"""Says a phrase in the reader's language. A language is one TOML file, keyed by the English."""

import re
import tomllib
from functools import cache
from importlib import resources

from seatrial.phrase import Phrase

LANGUAGES = {"en": "en", "zh": "zh-CN"}
"""With their tags, by which a browser picks its fonts."""

# XML cannot hold most of these, and the rest steer a terminal or reorder what a reader sees.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@cache
def catalogue(language: str) -> dict[str, str]:
    if language == "en":
        return {}
    return tomllib.loads((resources.files(__package__) / f"{language}.toml").read_text("utf-8"))


def say(text: object, language: str = "en") -> str:
    """What is not a phrase came from a user or a server, and is never translated."""
    said = str(_translated(text, catalogue(language)))
    return _UNPRINTABLE.sub("\ufffd", said.replace("\r\n", "\n"))


def _translated(value: object, templates: dict[str, str]) -> object:
    if not (templates and isinstance(value, Phrase)):
        return value
    values = {name: _translated(it, templates) for name, it in value.values.items()}
    return templates.get(value.template, value.template).format(**values)
