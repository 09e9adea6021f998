"""How results are put into words, the same in every format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from seatrial.evidence.advice import Finding
from seatrial.evidence.cost import Row
from seatrial.evidence.verdict import EMULATED, NOISE_ONLY, GateVerdict, Result, TrialVerdict
from seatrial.phrase import Phrase, listed, sentences
from seatrial.report.document import Report
from seatrial.units import Unit, show

WORDS = {
    "invalid": Phrase("Invalid"),
    "fail": Phrase("Fail"),
    "inconclusive": Phrase("Inconclusive"),
    "pass": Phrase("Pass"),
    "observed": Phrase("Observed"),
    "not run": Phrase("Not run"),
    "unfinished": Phrase("Unfinished"),
}
"""The gravest first."""
ADVERSE = ("invalid", "fail", "inconclusive")


def headline(verdict: TrialVerdict) -> str:
    if NOISE_ONLY in verdict.labels and verdict.verdict == "inconclusive":
        return Phrase("This measures the noise, and accepts nothing.")
    for gate in verdict.gates:
        match gate.verdict:
            case "fail":
                return Phrase("{gate} did not meet its criteria.", gate=gate.name)
            case "inconclusive":
                return Phrase("{gate} could not be decided on this much data.", gate=gate.name)
            case "invalid":
                return Phrase(
                    "{gate} was not measured soundly, so it proves nothing either way.",
                    gate=gate.name,
                )
    if verdict.problems:
        return Phrase("Every gate passed, but the machine could not be put back as it was.")
    if rejected := [Phrase('"{arm}"', arm=arm) for gate in verdict.gates for arm in gate.rejected]:
        arms = Phrase(" and ").join(rejected)
        return Phrase("The trial went on without {arms}, which did not pass.", arms=arms)
    return Phrase("Every gate met its criteria.")


def causes(verdict: TrialVerdict) -> Iterator[str]:
    """Why a trial is invalid, each with its next step."""
    for gate in verdict.gates:
        yield from (check.detail for check in gate.checks if not check.holds)
    yield from verdict.problems


def caveats(verdict: TrialVerdict) -> list[str]:
    found = (caveat for gate in verdict.gates for caveat in gate.caveats)
    return list(dict.fromkeys([*verdict.history, *found]))


def not_shown(verdict: TrialVerdict) -> list[str]:
    """For a reader who did not run the trial."""
    emulated = Phrase(
        "The accelerator was emulated: its compute times follow from stated rates. "
        "Only the storage traffic was real."
    )
    return [emulated, *caveats(verdict)] if EMULATED in verdict.labels else caveats(verdict)


def signing(report: Report) -> str:
    if report.sealed:
        return Phrase(
            "To check every file and recompute this verdict from the raw records, "
            "run seatrial verify on the folder that holds this report."
        )
    if report.signers:
        return Phrase(
            "This copy is not signed. It was drawn from signed evidence, "
            "which seatrial verify checks."
        )
    return Phrase("This report is not signed, and nothing vouches for its records.")


def criterion(result: Result) -> str:
    """With the subject spelt out, where the plan's criterion stood for several."""
    subject = re.match(r"[^\s<>=]+", result.criterion)
    return f"{result.metric} {result.criterion[subject.end() if subject else 0 :].strip()}"


def measured(result: Result) -> str:
    """A gain always names its baseline."""
    if result.value is None:
        return result.text or Phrase("no value")
    value = show(result.value, result.unit)
    if result.baseline_value is None:
        return Phrase('{value} on "{arm}"', value=value, arm=result.arm) if result.arm else value
    return Phrase(
        '{value} on "{arm}", against {before} on "{baseline}"',
        value=value,
        arm=result.arm,
        before=show(result.baseline_value, result.unit),
        baseline=result.baseline,
    ) + factor(result)


def factor(result: Result) -> str:
    ratio = (result.baseline_value or 0) / result.value if result.value else 0
    faster = result.unit is Unit.SECONDS and ratio >= 1.5
    return Phrase(" ({ratio:.1f}× as fast)", ratio=ratio) if faster else ""


def standing(gate: GateVerdict, result: Result) -> str:
    """In a gate that was not measured soundly, no criterion has passed."""
    if not result.required:
        return "observed"
    return result.verdict if all(check.holds for check in gate.checks) else "invalid"


def is_gain(gate: GateVerdict, result: Result) -> bool:
    """Only in a sound gate: a picture of an invalid gain would be quoted all the same."""
    return bool(gate.verdict != "invalid" and result.baseline and result.change)


def tally(standings: Iterable[str]) -> str:
    counts = Counter(standings)
    return listed(
        Phrase("{word} × {count}", word=word, count=counts[it])
        for it, word in WORDS.items()
        if counts[it]
    )


def against(arm: str, baseline: str | None) -> str:
    return Phrase('"{arm}" against "{baseline}"', arm=arm, baseline=baseline) if baseline else arm


def signed(value: float, unit: Unit) -> str:
    return f"{'−' if value < 0 else '+'}{show(abs(value), unit)}"


def summaries(rows: Iterable[Row]) -> list[str]:
    return [Phrase(": ").join([row.subject, row.summary]) for row in rows if row.summary]


def topic(finding: Finding) -> str:
    return Phrase(
        '{title} ({workload} on "{arm}").',
        title=finding.title,
        workload=finding.workload,
        arm=finding.arm,
    )


def way_out(finding: Finding) -> str:
    return sentences(finding.action, Phrase("Expected gain: {gain}", gain=finding.gain))


def first_advice(verdict: TrialVerdict) -> list[str]:
    """Without its evidence, so none where the measurement was not sound."""
    findings = verdict.advice.findings[:1] if verdict.verdict != "invalid" else []
    return [sentences(topic(it), way_out(it)) for it in findings]
