"""Sentences that remember how they were made, so that a report can say them in another language."""

from typing import Self


class Phrase(str):
    """English text, filled in from a `str.format` template. The template is the key to its
    translations, and a value that is itself a phrase is translated too."""

    template: str
    values: dict[str, object]

    def __new__(cls, template: str, /, **values: object) -> Self:
        phrase = super().__new__(cls, template.format(**values))
        phrase.template, phrase.values = template, values
        return phrase
