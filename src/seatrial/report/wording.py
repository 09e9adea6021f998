"""How results are put into words, the same in every format."""

import re
from collections.abc import Iterator

from seatrial.evidence.verdict import NOISE_ONLY, GateVerdict, Result, TrialVerdict
from seatrial.units import Unit, show

_LEADS = {
    "fail": "{gate} did not meet its criteria.",
    "inconclusive": "{gate} could not be decided on this much data.",
    "invalid": "{gate} was not measured soundly, so it proves nothing either way.",
}


def headline(verdict: TrialVerdict) -> str:
    if NOISE_ONLY in verdict.labels and verdict.verdict == "inconclusive":
        return "This measures the noise, and accepts nothing."
    for gate in verdict.gates:
        if gate.verdict and gate.verdict != "pass":
            return _LEADS[gate.verdict].format(gate=gate.name)
    if verdict.problems:
        return "Every gate passed, but the machine could not be put back as it was."
    if rejected := [f'"{arm}"' for gate in verdict.gates for arm in gate.rejected]:
        return f"The trial went on without {' and '.join(rejected)}, which did not pass."
    return "Every gate met its criteria."


def causes(verdict: TrialVerdict) -> Iterator[str]:
    """Why a trial is invalid, each with its next step."""
    for gate in verdict.gates:
        yield from (check.detail for check in gate.checks if not check.holds)
    yield from verdict.problems


def caveats(verdict: TrialVerdict) -> list[str]:
    found = (caveat for gate in verdict.gates for caveat in gate.caveats)
    return list(dict.fromkeys([*verdict.history, *found]))


def criterion(result: Result) -> str:
    """With the subject spelt out, where the plan's criterion stood for several."""
    subject = re.match(r"[^\s<>=]+", result.criterion)
    return f"{result.metric} {result.criterion[subject.end() if subject else 0 :].strip()}"


def measured(result: Result) -> str:
    """A gain always names its baseline."""
    if result.value is None:
        return result.text or "no value"
    value = show(result.value, result.unit)
    if result.baseline_value is None:
        return f'{value} on "{result.arm}"' if result.arm else value
    before = show(result.baseline_value, result.unit)
    return f'{value} on "{result.arm}", against {before} on "{result.baseline}"{factor(result)}'


def factor(result: Result) -> str:
    ratio = (result.baseline_value or 0) / result.value if result.value else 0
    return f" ({ratio:.1f}× as fast)" if result.unit is Unit.SECONDS and ratio >= 1.5 else ""


def standing(gate: GateVerdict, result: Result) -> str:
    """In a gate that was not measured soundly, no criterion has passed."""
    if not result.required:
        return "observed"
    return result.verdict if all(check.holds for check in gate.checks) else "invalid"
