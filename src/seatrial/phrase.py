"""Sentences that remember how they were made, so that a report can say them in another language."""

from collections.abc import Iterable, Sequence
from typing import Self


class Phrase(str):
    """English text, filled in from a `str.format` template. The template is the key to its
    translations, and a value that is itself a phrase is translated too.

    `+` and a phrase's own `join` keep their parts translatable. An f-string does not."""

    template: str
    values: dict[str, object]

    def __new__(cls, template: str, /, **values: object) -> Self:
        phrase = super().__new__(cls, template.format(**values))
        phrase.template, phrase.values = template, values
        return phrase

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, object]]:
        return (self.template,), self.values

    def __add__(self, other: str) -> "Phrase":
        return Phrase("{a}{b}", a=self, b=other)

    def __radd__(self, other: str) -> "Phrase":
        return Phrase("{a}{b}", a=other, b=self)

    def join(self, parts: Iterable[str]) -> "Phrase":
        named = {f"_{place}": part for place, part in enumerate(parts)}
        return Phrase("{_}".join(f"{{{name}}}" for name in named), _=self, **named)


def term(text: str) -> Phrase:
    """A word of Seatrial's that is kept as data: a verdict, a check's name, a metric's meaning."""
    return text if isinstance(text, Phrase) else Phrase(text.replace("{", "{{").replace("}", "}}"))


def listed(parts: Iterable[str]) -> Phrase:
    return Phrase(", ").join(parts)


def some(names: Sequence[str]) -> str:
    first, rest = listed(names[:8]), len(names) - 8
    return Phrase("{some} and {count} more", some=first, count=rest) if rest > 0 else first


def sentences(*parts: str) -> Phrase:
    return Phrase(" ").join(filter(None, parts))


def plain(value: object) -> str:
    """An `enc_hook` for msgspec, which encodes no subclass of `str` by itself."""
    if isinstance(value, Phrase):
        return str(value)
    raise NotImplementedError(f"{type(value).__name__} cannot be encoded.")
