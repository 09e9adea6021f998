"""One HTML file that needs no network and runs no script. Its parts are in `sections`."""

import re
from collections.abc import Iterator

from seatrial.evidence.records import (
    Attempt,
    Disrupted,
    Evidence,
    Fault,
    Gap,
    Halted,
    Resumed,
    Run,
    Step,
)
from seatrial.phrase import Phrase, term
from seatrial.report import figures, first_page, host, language, nodes, templates, timeline, wording
from seatrial.report.document import Report
from seatrial.units import Unit, show

_MOST_ROWS = 200


def render(report: Report, *, with_charts: bool = True) -> str:
    sections, recorded = figures.sections(report), {}
    if evidence := report.evidence:
        timelines = [it.timeline for it in sections if it.timeline and with_charts]
        samples = timeline.feeding(timelines, evidence.telemetry())
        covers = evidence.plan.telemetry.power.covers
        recorded = {
            "plan": evidence.plan,
            "environment": evidence.environment,
            "devices": sorted({run.server.device for run in evidence.of(Run) if run.server.device}),
            "events": list(_events(evidence)),
            "attempts": evidence.of(Attempt)[-_MOST_ROWS:],
            "hardware": host.page(evidence.environment, samples, covers),
            "steps": evidence.of(Step),
        }
    return templates.fill(
        "report.html.jinja",
        report,
        tag=language.LANGUAGES[report.language],
        first=first_page.fit(report),
        explained=first_page.explained,
        sections=sections,
        nodes=nodes,
        draw=lambda chart: chart.draw(report) if with_charts else "",
        most_rows=_MOST_ROWS,
        most_charts=figures.MOST_CHARTS,
        **recorded,
    )


def without_charts(page: str) -> str:
    """Images differ between releases of Matplotlib, and the words must not."""
    return re.sub(r'(?<=src=")data:image/svg\+xml;base64,[^"]*', "", page)


def stated_verdict(page: str) -> str | None:
    verdicts = {
        language.say(word, spoken).upper(): verdict
        for verdict, word in wording.WORDS.items()
        for spoken in language.LANGUAGES
    }
    title = re.search(r"<title>(\w+):", page)
    return verdicts.get(title[1]) if title else None


def _events(evidence: Evidence) -> Iterator[tuple[float, str]]:
    """From the whole journal, so that what a resume set aside is still seen."""
    for record in evidence.journal:
        match record:
            case Fault(kind=kind, detail=detail, planned=planned):
                what = term(kind) + (Phrase(" (planned)") if planned else "")
                yield record.at, Phrase(": ").join([what, detail])
            case Gap(seconds=seconds):
                gap = show(seconds, Unit.SECONDS)
                yield record.at, Phrase("A gap of {gap}, in which nothing was measured.", gap=gap)
            case Disrupted(name=name, recovery=None):
                said = Phrase('Disruption "{name}": requests never succeeded again.', name=name)
                yield record.at, said
            case Disrupted(name=name, recovery=recovery):
                said = Phrase(
                    'Disruption "{name}": requests succeeded again after {time}.',
                    name=name,
                    time=show(recovery, Unit.SECONDS),
                )
                yield record.at, said
            case Halted(reason=reason):
                yield record.at, reason
            case Resumed(environment=environment):
                yield record.at, Phrase("Resumed at {time}.", time=environment.started)
