"""JUnit XML, for CI. A test case is bare only if what it stands for passed."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from seatrial.evidence.verdict import GateVerdict
from seatrial.phrase import Phrase, sentences, term
from seatrial.report import wording
from seatrial.report.document import Report

# CI shows a skipped test as green, so what could not be decided is an error.
_MARKS = {"fail": "failure", "inconclusive": "error", "invalid": "error"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}

_Case = tuple[str, str, str]
"""A name, how it stands, and why."""


def render(report: Report) -> str:
    verdict, say = report.verdict, report.say
    root = Element("testsuites", name=say(verdict.name))
    why = Phrase("\n").join([wording.headline(verdict), *wording.causes(verdict)])
    trial = _suite(report, verdict.name, [(Phrase("Verdict"), verdict.verdict, why)])
    notes = [*map(term, verdict.labels), *wording.not_shown(verdict)]
    SubElement(trial, "system-out").text = "\n".join(map(say, notes))
    root.append(trial)
    root.extend([_suite(report, gate.name, list(_cases(gate))) for gate in verdict.gates])
    for parent in [root, *root]:
        for count, tag in _COUNTS.items():
            parent.set(count, str(len(parent.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _cases(gate: GateVerdict) -> Iterator[_Case]:
    yield Phrase("Verdict"), gate.verdict or "not run", ""
    for result in gate.results:
        standing, why = wording.standing(gate, result), wording.measured(result)
        why = Phrase("\n").join(filter(None, [why, result.detail]))
        if gate.verdict == "pass" and standing in _MARKS:  # The plan went on without its arm.
            standing, why = "rejected", sentences(wording.WORDS[standing] + Phrase(":"), why)
        yield _on(wording.criterion(result), result.arm), standing, why
    for check in gate.checks:
        yield _on(term(check.name), check.arm), "pass" if check.holds else "invalid", check.detail


def _on(name: str, arm: str | None) -> str:
    return Phrase("{name} [{arm}]", name=name, arm=arm) if arm else name


def _suite(report: Report, title: str, cases: list[_Case]) -> Element:
    say = report.say
    suite, seen = Element("testsuite", name=say(title)), dict[str, int]()
    for name, standing, why in cases:
        # CI keeps one test of a name, and the one that it drops might be the failure.
        seen[name] = seen.get(name, 0) + 1
        shown = say(name) + (f" #{seen[name]}" if seen[name] > 1 else "")
        case = SubElement(suite, "testcase", classname=say(title), name=shown, time="0")
        if standing == "pass":
            SubElement(case, "system-out").text = say(why)
            continue
        message = say(Phrase(": ").join(filter(None, [wording.WORDS.get(standing), why])))
        mark = SubElement(case, _MARKS.get(standing, "skipped"), message=message)
        if standing in _MARKS:
            mark.set("type", standing)
            mark.text = message
    return suite
