"""A CSV of results: a row for each run, or a row for each level with a column an arm and metric."""

import re
import string
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

from seatrial import units
from seatrial.errors import BadInput
from seatrial.measure import tables
from seatrial.measure.results.run import ImportedRun, level
from seatrial.metrics import Metric
from seatrial.plan.targets import ANY
from seatrial.units import Unit

_BLANKS = {"", "-", "na", "n/a", "nan", "null", "none"}
_SUMMARY_ROWS = {"mean", "avg", "average", "median", "total", "sum", "stdev", "平均", "合计"}
_BASE_UNITS = {Unit.SECONDS: "s", Unit.BYTES: "B", Unit.BANDWIDTH: "B/s"}
_SPELT = {"tok_s": "tokens/s", "tokens_s": "tokens/s", "req_s": "requests/s", "pct": "%"}
_SPELT |= {"percent": "%", "msec": "ms", "毫秒": "ms", "秒": "s"}


@dataclass(frozen=True)
class _Column:
    prefix: str
    """A workload's name or, in a table with no arm column, an arm's."""
    metric: Metric
    unit: str

    def value(self, cell: str) -> float:
        digits = cell.rstrip(f"%µ/{string.ascii_letters}")
        digits, own = digits.strip(), cell[len(digits) :]
        unit = own or self.unit or _BASE_UNITS.get(self.metric.unit, "")
        number = tables.number(digits or cell, whole=self.metric.unit is Unit.COUNT)
        return units.parse(f"{number!r} {unit}", self.metric.unit)


def read(path: Path) -> list[ImportedRun]:
    def is_header(names: list[str]) -> bool:
        return bool({"arm", "concurrency"} & set(map(tables.key, names))) and any(
            map(_column, names)
        )

    runs: list[ImportedRun] = []
    spellings: dict[str, str] = {}
    for line, row in tables.rows(path, is_header, 'a column "arm" and a metric, such as ttft.p50'):
        try:
            for run in _runs(row):
                run.arm = spellings.setdefault(
                    normalize("NFKC", run.arm or "").casefold(), run.arm or ""
                )
                runs.append(run)
        except BadInput as error:
            raise BadInput(f"{path}:{line}: {error}") from None
    if not runs:
        raise BadInput(f"{path} holds no run.")
    return runs


def _runs(row: dict[str, str]) -> list[ImportedRun]:
    plain = {tables.key(name): cell for name, cell in row.items()}
    if plain.get("arm") == "":
        raise BadInput("this row names no arm. Fill it in, or delete the row.")
    if summary := _SUMMARY_ROWS.intersection(cell.lower() for cell in row.values()):
        raise BadInput(f'a row marked "{summary.pop()}" is not a run. Delete it.')
    load = level(*(_finite(plain.get(name)) for name in ("concurrency", "rate")))
    named, found = plain.get("workload", ""), dict[str, ImportedRun]()
    for name, cell in row.items():
        if column := _column(name):
            arm, workload = (
                (plain["arm"], column.prefix or named) if "arm" in plain else (column.prefix, "")
            )
            if not arm:
                raise BadInput(f'add a column "arm", or name the arm in "{name}".')
            run = found.setdefault(
                column.prefix, ImportedRun(arm=arm, workload=workload, level=load)
            )
            if column.metric.name in run.values:
                raise BadInput(f"two columns give {column.metric.name}. Keep one.")
            if cell.lower() not in _BLANKS:
                run.values[column.metric.name] = column.value(cell)
    return list(found.values())


def _finite(cell: str | None) -> float | None:
    return None if cell is None or cell.lower() in ("", "inf") else tables.number(cell)


@lru_cache(4096)  # Every row asks again.
def _column(name: str) -> _Column | None:
    """Reads "ttft.p50", "chat.ttft.p50 (ms)" and "local_nvme_ttft_p50_s" alike."""
    name = normalize("NFKC", name)  # A Chinese keyboard's brackets are full-width.
    bracketed = re.fullmatch(r"(.*?)\s*[(\[](.*)[)\]]", name)
    words = list(
        re.finditer(r"p[0-9]+\.[0-9]+\b|[^\s._]+", text := bracketed[1] if bracketed else name)
    )
    for start in range(len(words)):
        for end in range(min(start + 3, len(words)), start, -1):
            parts = [word[0].lower() for word in words[start:end]]
            if metric := ANY.find(".".join(parts)) or ANY.find("_".join(parts)):
                unit = bracketed[2] if bracketed else text[words[end - 1].end() :].strip(" ._")
                column = _Column(
                    text[: words[start].start()].strip(" ._"),
                    metric,
                    _SPELT.get(unit.lower(), unit),
                )
                try:
                    column.value("0")
                except BadInput:
                    return None  # Such as a column of standard deviations.
                return column
    return None
