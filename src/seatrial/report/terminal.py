"""The verdict table, for a terminal."""

from rich import box
from rich.console import Group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from seatrial.evidence.verdict import TrialVerdict
from seatrial.report import wording
from seatrial.report.language import say

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "invalid": "magenta"}


def render(verdict: TrialVerdict) -> Group:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Gate and criteria", overflow="fold")
    table.add_column("Measured", overflow="fold")
    table.add_column("Verdict", no_wrap=True)
    for gate in verdict.gates:
        table.add_row(Text(say(gate.name)), "", _word(gate.verdict or "not run"), style="bold")
        for result in gate.results:
            measured = Text(say(wording.measured(result)))
            if result.detail:
                measured.append(f"\n{say(result.detail)}", "dim")
            name = Padding(Text(say(wording.criterion(result))), (0, 0, 0, 2))
            table.add_row(name, measured, _word(wording.standing(gate, result)))
    labels = "".join(f" ({label})" for label in verdict.labels)
    return Group(
        table,
        *(Text(f"Advice: {say(it)}") for it in wording.first_advice(verdict)),
        *(Text(f"Note: {say(caveat)}", "dim") for caveat in wording.caveats(verdict)),
        Text.assemble(
            (verdict.verdict.upper(), f"bold {_STYLES[verdict.verdict]}"),
            say(f"{labels}: {verdict.name}. {wording.headline(verdict)}"),
        ),
    )


def _word(verdict: str) -> Text:
    return Text(verdict, _STYLES.get(verdict, "dim"))
