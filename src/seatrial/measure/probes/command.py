"""Runs the user's own command, and takes the declared numbers from the JSON that it prints."""

from typing import Any

from seatrial.errors import BadInput
from seatrial.evidence.probes import ProbeResult
from seatrial.measure import tools
from seatrial.measure.probes import Place
from seatrial.plan.probes.command import Settings

_KEPT_CHARACTERS = 1 << 16


def run(settings: Settings, place: Place) -> ProbeResult:
    text = tools.run(settings.command, settings.timeout, place.folder, place.env).require(
        "The command"
    )
    if not isinstance(report := tools.json_in(text), dict):
        raise BadInput('The command printed no JSON object, such as {"bandwidth": 1.1e9}.')
    if tools.several_json(text):
        raise BadInput("The command printed several JSON objects. Send all but one to stderr.")
    values = {}
    for name in settings.metrics:
        value = _find(report, name)
        if type(value) not in (int, float) or not 0 <= value < 1e300:
            raise BadInput(
                f'The command gave {repr(value)[:80]} for "{name}". '
                f"Print a number, not below zero, in {settings.metrics[name].unit}."
            )
        values[name] = float(value)
    note = "Its figures are the command's own word, which Seatrial did not check."
    return ProbeResult("a command", values, notes=[note], output=text[-_KEPT_CHARACTERS:])


def _find(report: Any, name: str) -> Any:
    """A dotted name is a key, or a path through objects."""
    if not isinstance(report, dict):
        return None
    first, _, rest = name.partition(".")
    return report[name] if name in report else _find(report.get(first), rest)
