"""Traces of counts: Mooncake, Bailian, Azure, BurstGPT, and a user's own."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_intdigest

from seatrial.errors import BadInput, suggestion
from seatrial.measure import tables
from seatrial.measure.traces.row import Row
from seatrial.plan.values import MAX_TOKENS
from seatrial.plan.workloads import Trace

_NAMES = {
    "time": r"(timestamp|time|ts|arrival|arrivaltime|arrivedat|starttime|datetime)(s|ms|us|ns)?",
    "input": r"(input|prompt|context|request|prefill|numprefill)(tokens|length|len)|isl",
    "output": r"(output|completion|generated|response|decode|numdecode)(tokens|length|len)|osl",
    "hashes": r"hashids|blockhashes",
}
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_EPOCH_RANGE = (1e9, 4e9)  # 2001 to 2096. A count from the epoch shows its own unit.
_DIGITS, _DATED = re.compile("[0-9]{1,18}"), re.compile("[:/]|[0-9]-[0-9]|[a-df-z]", re.I)
_MOONCAKE, _BAILIAN, _BURSTGPT = {"inputlength", "outputlength"}, "chatid", "logtype"


class UnknownTimeUnit(BadInput):
    pass


class Reader:
    """Learns a trace's conventions from its first row, and holds the rest to them."""

    def __init__(self, settings: Trace) -> None:
        self._settings = settings
        self.columns = lru_cache(maxsize=16)(self._find_columns)
        self.names: tuple[str, ...] = ()
        """The first row's fields."""
        self.dated = False
        self._origin, self._seconds_a_unit = 0.0, 0.0

    def seconds(self, time: Any) -> Any:
        """Since the first row, of one time or of an array of them."""
        return (time - self._origin) * self._seconds_a_unit

    def is_header(self, names: Iterable[str]) -> bool:
        return {"input", "output"} <= self.columns(tuple(names)).keys()

    def _find_columns(self, names: tuple[str, ...]) -> dict[str, str]:
        chosen = {role: re.escape(tables.key(it)) for role, it in self._settings.columns.items()}
        found = {}
        for role, pattern in (_NAMES | chosen).items():
            matches = [name for name in names if re.fullmatch(pattern, tables.key(name))]
            if len(matches) > 1:
                raise BadInput(
                    f'both "{matches[0]}" and "{matches[1]}" could be the {role}. Name one.'
                )
            if matches:
                found[role] = matches[0]
        return found

    def row(self, record: dict[str, Any]) -> Row:
        columns = self.columns(tuple(record))
        if not self.names:
            self.names = tuple(record)
            for role, name in self._settings.columns.items():
                if role not in columns:
                    raise BadInput(f'there is no column "{name}". {suggestion(name, self.names)}')
        sizes = [self._tokens(record, columns, role) for role in ("input", "output")]
        row = Row(input_tokens=sizes[0], output_tokens=sizes[1])
        if "time" in columns and not self._settings.concurrency:
            row.time = self._time(record, columns["time"])
        if "hashes" in columns and row.input_tokens:
            self._add_hashes(row, record, record[columns["hashes"]])
        return row

    def _tokens(self, record: dict[str, Any], columns: dict[str, str], role: str) -> int:
        if role not in columns:
            raise BadInput(f'no field gives the {role} tokens. Name it in "columns".')
        cell = record[columns[role]]
        count = int(cell if _DIGITS.fullmatch(str(cell)) else tables.number(cell, whole=True))
        if count > MAX_TOKENS:
            raise BadInput(f"{count:,} tokens is over the limit of {MAX_TOKENS:,}.")
        return count

    def _time(self, record: dict[str, Any], column: str) -> float:
        cell = record[column]
        dated = isinstance(cell, str) and bool(_DATED.search(cell))
        value = _date(cell) if dated else tables.number(cell)
        if not self._seconds_a_unit:
            self._seconds_a_unit = 1 if dated else _SECONDS[self._unit(record, column, value)]
            self._origin, self.dated = value, dated
        if dated != self.dated:
            raise BadInput(f'"{cell}" is not written like the times before it.')
        return float(self.seconds(value))

    def _unit(self, record: dict[str, Any], column: str, value: float) -> str:
        named = re.search(r"[\W_](s|ms|us|ns)\W*$", column, re.I)
        if unit := self._settings.time_unit or (named and named[1].lower()):
            return unit
        for unit, scale in _SECONDS.items():
            if _EPOCH_RANGE[0] < value * scale < _EPOCH_RANGE[1]:
                return unit
        keys = set(map(tables.key, record))
        if _BAILIAN in keys or _BURSTGPT in keys:
            return "s"
        if keys >= _MOONCAKE | {"hashids"} and "." not in str(record[column]):
            return "ms"
        raise UnknownTimeUnit(
            f'"{column}" could be in seconds or milliseconds. Give "time_unit" or --time-unit.'
        )

    def _add_hashes(self, row: Row, record: dict[str, Any], cell: object) -> None:
        hashes = re.findall(r"[\w.-]+", cell) if isinstance(cell, str) else cell
        if not isinstance(hashes, list):
            raise BadInput("the block hashes must be a list.")
        size = self._settings.block_tokens or _usual_block(tuple(record))
        if hashes and not fits(len(hashes), row.input_tokens, size):
            raise BadInput(
                f"{len(hashes)} hashes do not fit {row.input_tokens} tokens in blocks of {size}. "
                'Give "block_tokens" or --block-tokens.'
            )
        row.hashes, row.block_tokens = (
            [xxh3_64_intdigest(str(it).removesuffix(".0").encode()) for it in hashes],
            size,
        )


def fits(hashes: Any, tokens: Any, block_tokens: int) -> Any:
    """A last partial block may have a hash or not. Of one request, or of arrays of them."""
    return abs(hashes * block_tokens - tokens) < block_tokens


@lru_cache(maxsize=16)
def _usual_block(names: tuple[str, ...]) -> int:
    return 16 if _BAILIAN in map(tables.key, names) else 512


def _date(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _spelt_date(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _spelt_date(text: str) -> datetime:
    from dateutil import parser

    readings: set[datetime]
    orders = [False] if re.match("[0-9]{4}", text) else [False, True]
    try:
        readings = {parser.parse(text, dayfirst=order) for order in orders if ":" in text}
    except (ValueError, OverflowError):
        readings = set()
    if len(readings) != 1:
        cause = "could be day or month first. Write it" if readings else "is not a time such"
        raise BadInput(f'"{text:.40}" {cause} as 2027-01-31 18:15:46.680.')
    return readings.pop()
