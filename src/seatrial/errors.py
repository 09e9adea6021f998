"""The one error that users are meant to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class BadInput(ValueError):
    """Something the user can put right. The message names the place, the cause and the way out."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or failing that the first few."""
    options = {option.lower(): option for option in known}
    if close := get_close_matches(word.lower(), options, n=1):
        return f'Did you mean "{options[close[0]]}"?'
    if not options:
        return "None is defined."
    listed = list(options.values())
    return f"Choose from: {', '.join(listed[:12])}{', …' if listed[12:] else '.'}"


@contextmanager
def naming(place: object) -> Iterator[None]:
    """A failed write, unlike a failed open, does not say which file it was."""
    try:
        yield
    except OSError as error:
        error.filename = str(place)
        raise


def explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
