"""A gate's figures by node, cut down to what a reader needs of a thousand."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median_low

from msgspec.structs import replace

from seatrial.evidence.verdict import GateVerdict, NodeTable
from seatrial.phrase import Phrase
from seatrial.units import Unit, show

MOST_NODES, MOST_COLUMNS = 32, 6
_SHORT = Phrase("It falls short of a criterion.")
_SCALED = {
    "total.read_bandwidth": Unit.BANDWIDTH,
    "total.write_bandwidth": Unit.BANDWIDTH,
    "fairness": Unit.FRACTION,
}


@dataclass(frozen=True)
class Row:
    name: str
    cells: list[str]
    tone: str = ""
    notes: tuple[str, ...] = ()
    """In words as well, since a printed sheet may have no colour."""


def parts(gate: GateVerdict) -> list[NodeTable]:
    """The table in as many parts as it takes to fit the width of a page."""
    columns = list(gate.nodes.columns.items())
    return [
        replace(gate.nodes, columns=dict(columns[first : first + MOST_COLUMNS]))
        for first in range(0, len(columns), MOST_COLUMNS)
    ]


def by_node(table: NodeTable) -> list[Row]:
    """Those that failed come first, then those unlike their peers. The rest are shown only if all
    fit, since the first few of a thousand say nothing."""
    usual = table.rows if len(table.rows) <= MOST_NODES else {}
    order = dict.fromkeys([*table.failing, *table.outliers, *usual])
    return [
        Row(
            node,
            [
                _cell(table.rows.get(node, {}).get(name), unit)
                for name, unit in table.columns.items()
            ],
            "fail" if node in table.failing else "inconclusive" * (node in table.outliers),
            (*[_SHORT] * (node in table.failing), *table.outliers.get(node, [])),
        )
        for node in list(order)[:MOST_NODES]
    ]


def spread(table: NodeTable) -> list[Row]:
    """Over every node, shown or not."""
    columns = {
        name: [it for row in table.rows.values() if isinstance(it := row.get(name), float | int)]
        for name in table.columns
    }
    ends: dict[str, Callable[[list[float]], float]] = {
        Phrase("Lowest"): min,
        Phrase("Median"): median_low,
        Phrase("Highest"): max,
    }
    return [
        Row(end, [_cell(pick(it) if it else "", table.columns[n]) for n, it in columns.items()])
        for end, pick in ends.items()
    ]


def scaling(gate: GateVerdict) -> dict[str, list[Row]]:
    """For each storage probe, a row for each number of nodes."""
    found: dict[str, list[Row]] = {}
    for name in gate.metrics:
        if match := re.fullmatch(r"([^.]+)\.n(\d+)\.fairness", name):
            values = {it: gate.metrics.get(f"{match[1]}.n{match[2]}.{it}") for it in _SCALED}
            cells = [_cell(values[it], unit) for it, unit in _SCALED.items()]
            found.setdefault(match[1], []).append(Row(match[2], cells))
    return found


def _cell(value: float | str | None, unit: Unit) -> str:
    return value if isinstance(value, str) else show(value, unit)
