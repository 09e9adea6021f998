"""Keeps what looks like a secret out of the evidence."""

import re
from collections.abc import Mapping
from typing import Any

_MASK = "[redacted]"
_WORDS = r"(?:api|access|secret|private)?key|token|secret|passw(?:or)?d|pass|credentials?|auth"
_SECRET_NAME = re.compile(rf"(?:^|[_-])(?:{_WORDS})(?:$|[_-])|password", re.I)
_VALUE = r"""("[^"\n]*"|'[^'\n]*'|[^\s"',;]+)"""
_IN_TEXT = [
    re.compile(rf"((?<![\w-])--(?:\w+-){{0,3}}(?:dhchap-secret|{_WORDS})[= ]){_VALUE}", re.I),
    re.compile(rf"((?<![a-z0-9])(?:{_WORDS}|pgpassword)=){_VALUE}", re.I),
    re.compile(r"(://)[^\s/@:]+:[^\s/@]+(?=@)"),
    re.compile(r"(Bearer )[^\s\"']+"),
]
_SHORTEST = 6  # Anything shorter, such as a flag set to 1, would mask half of a log.


class Redactor:
    def __init__(self, *environments: Mapping[str, str]) -> None:
        known = {
            value
            for env in environments
            for name, value in env.items()
            if _SECRET_NAME.search(name) and len(value) >= _SHORTEST
        }
        self._known = sorted(known, key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, _MASK)
        for pattern in _IN_TEXT:
            text = pattern.sub(rf"\1{_MASK}", text)
        return text

    def plan(self, plan: dict[str, Any]) -> dict[str, Any]:
        """Masks commands and env alone: names and criteria must stay as they were judged."""
        for section in [plan["engine"] or {}, *plan["arms"].values()]:
            for key in {"start", "stop", "reset", "check", "apply", "revert"} & section.keys():
                section[key] = section[key] and self.text(section[key])
            for name, value in section.get("env", {}).items():
                section["env"][name] = _MASK if _SECRET_NAME.search(name) else self.text(value)
        return plan
