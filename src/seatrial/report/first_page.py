"""What fits on the one sheet that a manager signs.

What gives way is counted on the sheet, and is in full on the pages after it. The style sheet cuts
off no row, so a wrong estimate costs a second sheet and never hides a failure.
"""

import math
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from seatrial.evidence.cost import Row
from seatrial.evidence.verdict import GateVerdict, Result
from seatrial.phrase import Phrase, term
from seatrial.report import wording
from seatrial.report.document import Report

# Lengths are in rem, and follow report.css. The sheet is A4's width by Letter's height.
_WIDTH, _CRITERION, _MEASURED = 64, 24, 35
_ROOM = 75
"""The sheet, less the title, the banner, the table's head and the lines to sign on."""
_LINE, _SMALL, _SMALL_LINE, _PADDING = 1.35, 0.88, 1.2, 0.45
_PLOT, _HEADING, _TILES = 1.8, 2.2, 7.2
_LONGEST, _MOST_CAUSES, _FIRST_NOTES, _MOST_TILES, _MOST_COSTS, _MOST_KEYS = 360, 2, 3, 3, 4, 4
_FIGURES = 5
_T = TypeVar("_T")
_Judged = tuple[GateVerdict, Result]


@dataclass
class FirstPage:
    causes: list[str] = field(default_factory=list)
    tiles: list[Result] = field(default_factory=list)
    gates: list[tuple[GateVerdict, list[Result], list[str]]] = field(default_factory=list)
    """With the results that are shown, and how those stand that are not."""
    other_gates: list[str] = field(default_factory=list)
    costs: list[Row] = field(default_factory=list)
    cost_lines: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    keys: int = _MOST_KEYS
    figures: int = _FIGURES

    @staticmethod
    def clip(text: str, most: int = _LONGEST) -> str:
        text = " ".join(text.split())
        return text if len(text) <= most else f"{text[: most - 1]}…"


def fit(report: Report) -> FirstPage:
    """Each part takes room in the order of how much a signer needs it."""
    verdict, page, room = report.verdict, FirstPage(), float(_ROOM)

    def lines(text: str, width: float = _WIDTH, size: float = 1) -> int:
        wide = (unicodedata.east_asian_width(it) in "WFA" for it in page.clip(report.say(text)))
        return math.ceil(size * sum(1 if it else 0.56 for it in wide) / width)

    def take(items: Iterable[_T], height: Callable[[_T], float], heading: float = 0) -> list[_T]:
        nonlocal room
        taken: list[_T] = []
        for item in items:
            if (needed := height(item) + heading * (not taken)) > room:
                break
            room -= needed
            taken.append(item)
        return taken

    def small(text: str) -> float:
        return lines(text, size=_SMALL) * _SMALL_LINE + 0.1

    def gate_height(gate: GateVerdict) -> float:
        return lines(gate.name, _CRITERION, 1.1) * _LINE + 1.5 * _PADDING

    def result_height(judged: _Judged) -> float:
        gate, result = judged
        left = lines(wording.criterion(result), _CRITERION, 0.95) * _LINE
        meaning = term(result.meaning)
        after, before = ("", meaning) if result.baseline_value else (meaning, "")
        right = lines(wording.measured(result) + after, _MEASURED) * _LINE
        if explained(gate, result):
            right += lines(before + result.detail, _MEASURED, _SMALL) * _SMALL_LINE
        return max(left + _PLOT * wording.is_gain(gate, result), right) + _PADDING

    def results(wanted: Callable[[GateVerdict, Result], bool]) -> None:
        waiting = (it for it in every if id(it[1]) not in shown and wanted(*it))
        shown.update(id(result) for _, result in take(waiting, result_height))

    room -= 2.3 * (lines(verdict.name, 44, 2) - 1) + _LINE * lines(wording.headline(verdict), 40)
    room -= _SMALL_LINE * sum(len(it[:_MOST_KEYS]) for it in (report.signers, report.plan_signers))
    page.causes = take(list(wording.causes(verdict))[:_MOST_CAUSES], lambda it: lines(it) * _LINE)
    # Gates may have half of the sheet, and those that went wrong come first.
    by_need = sorted(verdict.gates, key=lambda it: not _went_wrong(it))
    spare = room = room / 2
    gates = {id(gate) for gate in take(by_need, gate_height)}
    room += spare
    every = [(gate, it) for gate in verdict.gates if id(gate) in gates for it in gate.results]
    shown: set[int] = set()
    notes = wording.not_shown(verdict)
    money, priced = _cost_lines(report), _cost_rows(verdict.cost.rows)

    page.notes = take(notes[:_FIRST_NOTES], small, _HEADING + _SMALL_LINE)
    for standing in wording.ADVERSE:
        results(lambda gate, it: it.required and it.verdict == standing)  # noqa: B023
    results(lambda gate, it: it.required and wording.is_gain(gate, it))
    page.cost_lines = take(money[:1], small, _HEADING + _SMALL_LINE)
    page.costs = take(priced, lambda _: _LINE + _PADDING, 3)
    results(lambda gate, it: it.required)
    page.notes += take(notes[len(page.notes) :], small)
    results(lambda gate, it: True)
    page.advice = take(wording.first_advice(verdict), small, _HEADING)
    page.cost_lines += take(money[len(page.cost_lines) : _MOST_COSTS], small)
    gains = [it for gate, it in every if it.required and wording.is_gain(gate, it)]
    if gains and room >= _TILES:
        room -= _TILES
        page.tiles = _headline_gains(gains)

    for gate in verdict.gates:
        if id(gate) in gates:
            rest = [wording.standing(gate, it) for it in gate.results if id(it) not in shown]
            page.gates.append((gate, [it for it in gate.results if id(it) in shown], rest))
        else:
            page.other_gates.append(gate.verdict or "not run")
    return page


def explained(gate: GateVerdict, result: Result) -> bool:
    """A plain pass needs no second line."""
    return bool(result.detail and (result.change or wording.standing(gate, result) != "pass"))


def _cost_lines(report: Report) -> list[str]:
    """The last arm comes first, since it is the one that would be bought."""
    cost = report.verdict.cost
    if report.evidence and not report.evidence.plan.cost.arms:
        return [Phrase("Unknown: the plan gives no prices.")]
    gains = sorted(cost.gains, key=lambda it: it.arm != cost.gains[-1].arm)
    return wording.summaries([*gains, *cost.card_hours]) or cost.notes[:1]


def _cost_rows(rows: list[Row]) -> list[Row]:
    """One workload, so that its arms stand side by side."""
    alike = [it for it in rows if (it.gate, it.subject) == (rows[0].gate, rows[0].subject)]
    known = any(it.value is not None for row in alike for it in row.figures[:_FIGURES])
    return alike[:1] + alike[1:][1 - _MOST_COSTS :] if known else []


def _went_wrong(gate: GateVerdict) -> bool:
    return gate.verdict in wording.ADVERSE or bool(gate.rejected)


def _headline_gains(gains: list[Result]) -> list[Result]:
    """One for each criterion, and its worst level: large figures are the ones that get quoted."""

    def good(result: Result) -> tuple[bool, float]:
        change = result.change.value if result.change else 0
        return result.verdict == "pass", -change if result.better == "lower" else change

    worst = {(it.arm, it.criterion): it for it in sorted(gains, key=good, reverse=True)}
    chosen = [it for it in gains if it is worst[it.arm, it.criterion]]
    return sorted(chosen, key=lambda it: it.verdict == "pass")[:_MOST_TILES]
