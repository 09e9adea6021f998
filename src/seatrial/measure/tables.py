"""Reads tables as people and spreadsheets save them, a row at a time."""

import csv
import gzip
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from seatrial.errors import BadInput

MAX_LINE = 16 << 20
_HEADER_WITHIN = 30
_GROUPED = r"[1-9][0-9]{0,2}(?:%s[0-9]{3})+"


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Text, gzipped or not."""
    if path.is_fifo():
        raise BadInput(f"{path} is a pipe, and it must be read more than once. Save it as a file.")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadInput(f"{path} is not a whole gzip file: {error}.") from None


def first_character(path: Path) -> str:
    """Tells JSON from a table."""
    with opened(path) as text:
        return text.read(4096).lstrip()[:1]


def lines(path: Path) -> Iterator[str]:
    with opened(path) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise BadInput(f"{path}:{number}: a line may have at most 16 MiB.")
            yield line


def header(
    path: Path, is_header: Callable[[list[str]], bool], needs: str
) -> tuple[int, str, list[str]]:
    """The first line that `is_header` accepts, with its separator and its names."""
    csv.field_size_limit(MAX_LINE)
    for number, line in enumerate(islice(lines(path), _HEADER_WITHIN), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if is_header(names := [it.strip() for it in cells]):
                for name, count in Counter(filter(None, names)).items():
                    if count > 1:
                        raise BadInput(
                            f'{path}:{number}: two columns are named "{name}". Keep one.'
                        )
                return number, separator, names
    raise BadInput(f"{path}: none of the first {_HEADER_WITHIN} lines is a header with {needs}.")


def rows(
    path: Path, is_header: Callable[[list[str]], bool], needs: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line and cells of each row under the header."""
    header_line, separator, names = header(path, is_header, needs)
    source = islice(lines(path), header_line, None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells, line = [cell.strip() for cell in raw], header_line + reader.line_num
            if any(cells[len(names) :]):
                raise BadInput(f"{path}:{line}: {len(cells)} cells stand under {len(names)} names.")
            comment = cells and re.match(r"#(?![A-Z]+[/!?])", cells[0])  # Not a spreadsheet's #N/A.
            if any(cells) and cells != names and not comment:
                yield line, dict(zip(names, [*cells, *[""] * len(names)], strict=False))
    except csv.Error as error:
        raise BadInput(f"{path}:{header_line + reader.line_num}: {error}.") from None


def key(name: str) -> str:
    """A column's name, less its case and punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def number(cell: object, *, whole: bool = False) -> float:
    """Reads 1.5, 1,5, 1 234 and 1,234.5. Where a mark could be either kind, it refuses."""
    text = re.sub(r"(?<=[0-9])[\s'\u2019_](?=[0-9]{3}\b)", "", str(cell))
    if re.fullmatch(_GROUPED % ",", text) and not whole and text.count(",") == 1:
        raise BadInput(f'"{cell}" could be thousands or a decimal. Write decimals with a point.')
    if re.fullmatch(_GROUPED % "," + r"(\.[0-9]*)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(_GROUPED % r"\." + r",[0-9]*", text):
        text = text.replace(".", "")
    elif whole and re.fullmatch(_GROUPED % r"\.", text):
        raise BadInput(f'"{cell}" could be thousands or a decimal. Write it with no separator.')
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf or (whole and not value.is_integer()):
        raise BadInput(f'"{cell!s:.40}" is not a {"whole " * whole}number of zero or more.')
    return value
