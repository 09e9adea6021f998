"""The matrix of card-to-card connections, which NVIDIA, Ascend and MetaX print alike."""

import re

from seatrial.errors import BadInput
from seatrial.evidence.host import Host

_CARD = re.compile(r"[A-Z]PU(\d+)")


def matrix(text: str) -> Host | None:
    rows = [words for line in text.splitlines() if (words := line.split())]
    rows = [words for words in rows if words[1:] and _CARD.fullmatch(words[0])]
    if len(rows) < 2 or "X" not in rows[1]:
        return None
    columns = [match[1] for word in rows[0] if (match := _CARD.fullmatch(word))]
    found = {
        name[3:]: {peer: kind for peer, kind in zip(columns, kinds, strict=False) if kind != "X"}
        for name, *kinds in rows[1:]
    }
    if list(found) != columns or any(len(it) != len(columns) - 1 for it in found.values()):
        raise BadInput("this topology matrix is cut short")
    return Host(topology=found)
