"""Markdown, for a pull request, a ticket or a CI job's summary."""

import re

from seatrial.report import templates
from seatrial.report.document import Report

# Marks that mean something anywhere, those that make a link or an emoji, and those of a list.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~$#{}]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)",
    re.I,
)


def render(report: Report) -> str:
    return templates.fill("report.md.jinja", report, _escape)


def _escape(text: str) -> str:
    # No backslash stops a forge from calling on whoever follows an "@". A word joiner does.
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split())).replace("@", "@\u2060")
