"""Fills in a template. Whatever it prints is translated first, and then escaped."""

from collections.abc import Callable

import jinja2
from markupsafe import Markup

from seatrial.phrase import Phrase, listed, sentences, term
from seatrial.report import wording
from seatrial.report.document import Report
from seatrial.units import Unit, show


def fill(
    name: str, report: Report, escape: Callable[[str], str] | None = None, /, **values: object
) -> str:
    """In a template, `_` makes a phrase. Without `escape`, the template is HTML."""

    def finish(value: object) -> str:
        return value if isinstance(value, Markup) else (escape or str)(report.say(value))

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seatrial.report", "."),
        autoescape=escape is None,
        # With a context, so that Jinja leaves the template's own text alone.
        finalize=jinja2.pass_context(lambda _, value: finish(value)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"_": Phrase, "wording": wording, "report": report}
    templates.filters |= {
        "show": lambda value, unit: show(value, Unit(unit)),
        "say": report.say,
        "term": term,
        "listed": listed,
        "sentences": lambda parts: sentences(*parts),
        "opening": lambda text: (said := report.say(text))[:1].upper() + said[1:],
        "minute": lambda moment: moment[:16].replace("T", " ") + " UTC",
    }
    return templates.get_template(name).render(verdict=report.verdict, **values)
