"""Keeps what looks like a secret out of the evidence."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from seatrial.plan.schema import Arm, Plan

MASK = "[redacted]"
_WORDS = (
    r"(?:api|access|secret|private)?key|(?:auth|access|api)?token|secret|\w{0,8}passw(?:or)?d"
    r"|pass|credentials?|auth|authorization|cookie"
)
_SECRET_NAME = re.compile(rf"(?:^|[_-])(?:{_WORDS})(?:$|[_-])", re.I)
_VALUE = r"""("[^"\n]*"|'[^'\n]*'|[^\s"',;]+)"""
# In each, the second group is the secret.
_IN_TEXT = [
    re.compile(pattern, re.I)
    for pattern in [
        r"((?<![\w-])--api[_-]key[\s\\]+)"  # vLLM takes several.
        r"((?:[^\s\\;&|<>'\"-][^\s;&|]*[ \t]+){1,8}[^\s\\;&|<>-]\S*)",
        rf"((?<![\w-])--(?:[a-z0-9]+[_-]){{0,3}}(?:{_WORDS})(?:=|[\s\\]+)){_VALUE}",
        rf"((?:ipmitool.{{0,200}}? (?-i:-P)|sshpass (?-i:-p)|redis-cli.{{0,200}}? -a) ?){_VALUE}",
        rf"""((?<![a-z0-9])(?:{_WORDS})(?:=|["']: ?|: )(?:Bearer |Basic )?){_VALUE}""",
        r"(://)([^\s/@:]*:[^\s/@]+)(?=@)",
        r"(\s(?:-u|--user) )(\S+:\S+)",
        r"(Bearer |DHHC-1:|NVMeTLSkey-1:)([^\s\"']+)",
    ]
]
_COMMANDS = {"start", "stop", "reset", "check", "apply", "revert", "command"}
_SHORTEST = 6  # Anything shorter, such as a flag set to 1, would mask half of a log.


def is_secret(name: object) -> bool:
    return bool(_SECRET_NAME.search(str(name)))


class Redactor:
    def __init__(self, named: Iterable[tuple[str, str]] = (), texts: Iterable[str] = ()) -> None:
        """Learns secrets from names and their values, and from commands, to mask them anywhere."""
        known = {value for name, value in named if is_secret(name)}
        found = (match[2] for text in texts for it in _IN_TEXT for match in it.finditer(text))
        known |= {secret.strip("\"'") for secret in found if "$" not in secret}
        self._known = sorted((it for it in known if len(it) >= _SHORTEST), key=len, reverse=True)

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        open_text = [(key, holder[key]) for holder, key, _ in _open_text(plan.model_dump())]
        api_key = ("key", os.environ.get(plan.engine.api_key_env, "") if plan.engine else "")
        return cls([*os.environ.items(), *open_text, api_key], [text for _, text in open_text])

    def text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        for pattern in _IN_TEXT:
            # A reference such as $TOKEN is no secret, and a reproduction needs it.
            text = pattern.sub(lambda it: it[0] if re.match(r'"?\$', it[2]) else it[1] + MASK, text)
        return text

    def plan(self, plan: dict[str, Any]) -> dict[str, Any]:
        """Names and criteria must stay as they were judged, so only open text is masked."""
        for holder, key, by_name in _open_text(plan):
            holder[key] = MASK if by_name and is_secret(key) else self.text(holder[key])
        return plan


def commands(plan: Plan | Arm) -> Iterator[tuple[str, str]]:
    """Every command and setting that a plan hands to a shell or a server."""
    return ((key, holder[key]) for holder, key, _ in _open_text(plan.model_dump()))


def _open_text(part: Any, within: str = "") -> Iterator[tuple[Any, Any, bool]]:
    """Where a plan holds commands, and values whose names the user chose."""
    by_name = within in ("env", "headers", "body")
    for key, value in part.items() if isinstance(part, Mapping) else enumerate(part):
        if isinstance(value, dict | list):
            yield from _open_text(value, within if by_name else str(key))
        elif isinstance(value, str) and (by_name or within == "diagnostics" or key in _COMMANDS):
            yield part, key, by_name
