"""Fills in a template. Whatever it prints is translated first, and then escaped."""

from collections.abc import Callable
from functools import cache, partial

import jinja2
from markupsafe import Markup

from seatrial.phrase import Phrase, listed, sentences, some, term
from seatrial.report import language, wording
from seatrial.report.document import Report
from seatrial.units import Unit, show

_Escape = Callable[[str], str] | None


def fill(name: str, report: Report, escape: _Escape = None, /, **values: object) -> str:
    """In a template, `_` makes a phrase. Without `escape`, the template is HTML."""
    template = _templates(report.language, escape).get_template(name)
    return template.render(report=report, verdict=report.verdict, **values)


@cache
def _templates(spoken: str, escape: _Escape) -> jinja2.Environment:
    say = partial(language.say, language=spoken)

    @jinja2.pass_context  # So that Jinja leaves a template's own text alone.
    def finish(_: object, value: object) -> str:
        return value if isinstance(value, Markup) else (escape or str)(say(value))

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seatrial.report", "."),
        autoescape=escape is None,
        finalize=finish,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"_": Phrase, "wording": wording}
    templates.filters |= {
        "show": lambda value, unit: show(value, Unit(unit)),
        "say": say,
        "term": term,
        "listed": listed,
        "some": some,
        "sentences": lambda parts: sentences(*parts),
        "opening": lambda text: (said := say(text))[:1].upper() + said[1:],
        "minute": lambda moment: moment[:16].replace("T", " ") + " UTC",
    }
    return templates
