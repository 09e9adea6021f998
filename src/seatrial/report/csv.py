"""One table for a spreadsheet. Names, verdicts and numbers are the same in every language."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Mapping

from seatrial.phrase import sentences, term
from seatrial.report import wording
from seatrial.report.document import Report

_COLUMNS = [
    *["kind", "gate", "name", "verdict", "metric", "arm", "value", "unit", "limit"],
    *["baseline", "baseline_value", "change", "change_low", "change_high", "change_limit"],
    *["change_unit", "detail"],
]


def render(report: Report) -> str:
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel reads UTF-8 as the local code page.
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for row in _rows(report):
        writer.writerow(
            {key: _inert(report.say(it)) if isinstance(it, str) else it for key, it in row.items()}
        )
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, even in full-width signs."""
    start = unicodedata.normalize("NFKC", text).lstrip()[:1]
    return f"'{text}" if start in ("=", "+", "-", "@") or text[:1].isspace() else text


def _rows(report: Report) -> Iterator[Mapping[str, object]]:
    verdict = report.verdict
    why = sentences(wording.headline(verdict), *wording.causes(verdict))
    yield {"kind": "trial", "name": verdict.name, "verdict": verdict.verdict, "detail": why}
    yield from ({"kind": "label", "name": term(it)} for it in verdict.labels)
    yield from ({"kind": "caveat", "detail": it} for it in wording.not_shown(verdict))
    for gate in verdict.gates:
        within = {"gate": gate.name}
        yield {"kind": "gate", **within, "name": gate.name, "verdict": gate.verdict or "not run"}
        for result in gate.results:
            same = ["metric", "arm", "unit", "limit", "baseline", "baseline_value", "detail"]
            change = {
                f"change_{it}".removesuffix("_value"): getattr(result.change, it, None)
                for it in ["value", "low", "high", "limit", "unit"]
            }
            yield {
                "kind": "result",
                "name": wording.criterion(result),
                "verdict": wording.standing(gate, result),
                "value": result.text or result.value,
                **{name: getattr(result, name) for name in same},
                **within,
                **change,
            }
        for check in gate.checks:
            stands = {"verdict": "pass" if check.holds else "invalid", "detail": check.detail}
            yield {"kind": "check", **within, "name": term(check.name), "arm": check.arm, **stands}
        unsound = "invalid" if gate.verdict == "invalid" else None
        for name, value in gate.metrics.items():
            yield {"kind": "metric", **within, "verdict": unsound, "metric": name, "value": value}
    for finding in verdict.advice.findings:
        said = sentences(*finding.evidence, wording.way_out(finding))
        yield {"kind": "advice", "name": wording.topic(finding), "arm": finding.arm, "detail": said}
    cost = verdict.cost
    for row in [*cost.rows, *cost.gains, *cost.card_hours]:
        where = {"gate": row.gate, "name": row.subject, "arm": row.arm, "baseline": row.baseline}
        for it in row.figures:
            figure = {"metric": it.metric, "value": it.value, "unit": it.unit, "detail": it.shown}
            yield {"kind": "cost", **where, **figure}
    yield from ({"kind": "cost", "detail": it} for it in cost.notes)
