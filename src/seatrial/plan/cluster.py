"""The `cluster:` section of a plan, and how the rest of a plan names nodes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from seatrial.errors import BadInput
from seatrial.plan.values import OneOrMany, Section, Text

MAX_NODES = 4096
Sharing = Literal["shared", "per_node"]
Nodes = Annotated[list[Text], Field(min_length=1), OneOrMany]
"""Names, patterns such as gpu-*, or "all"."""


def _address(text: str) -> str:
    port = re.fullmatch(r"(?:\w[\w.-]*|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", text, re.A)
    if not (port and int(port[1]) < 1 << 16):
        raise BadInput(f'"{text}" is not the head\'s address, such as 10.0.0.1:6379.')
    return text


class Cluster(Section):
    address: Annotated[str, AfterValidator(_address)]
    count: Annotated[int, Field(gt=0, le=MAX_NODES)]
    nodes: Nodes = ["all"]
    labels: dict[Text, Text] = {}
    senders: Nodes | None = None
    """Where load comes from, if the engine's address is not a loopback one."""
    shared: Annotated[list[Text], OneOrMany] = []
    per_node: Annotated[list[Text], OneOrMany] = []

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        for path in set(map(PurePath, self.shared)) & set(map(PurePath, self.per_node)):
            raise BadInput(f'{path} cannot be both "shared" and "per_node".')
        return self

    def sharing(self, path: str) -> Sharing | None:
        """As declared for the deepest folder that holds the path."""
        kinds: dict[Sharing, list[str]] = {"shared": self.shared, "per_node": self.per_node}
        over = [
            (len(folder.parts), kind)
            for kind, folders in kinds.items()
            for folder in map(PurePath, folders)
            if PurePath(path).is_relative_to(folder)
        ]
        return max(over)[1] if over else None

    def absent(self, found: Sequence[str]) -> list[str]:
        """The names and patterns that no node answers to."""
        return [pattern for pattern in self.nodes if not select([pattern], found)]


def select(patterns: Iterable[str] | None, names: Sequence[str]) -> list[str]:
    """In the order of the patterns, so that a plan can choose its canary by naming it first."""
    wanted = ["*" if it.lower() == "all" else it.lower() for it in patterns or ["all"]]
    return list({name: 0 for it in wanted for name in names if fnmatchcase(name.lower(), it)})


def scales(count: int) -> list[int]:
    """1, 2, 4 and so on, then all."""
    return [1 << power for power in range((count - 1).bit_length())] + [count]


def rounds(names: Sequence[str]) -> Iterator[dict[str, str]]:
    """Who sends to whom at once. Some rounds of a tournament, each in both directions.

    Three or more partners tell a node's slow link from its partner's. The rounds are spread over
    the tournament, so that near and far nodes meet.
    """
    circle = len(names) - (len(names) % 2 == 0)
    played = min(circle, max(3, (len(names) - 1).bit_length()))
    for turn in (circle * each // played for each in range(played)):
        pairs = {
            names[(turn + step) % circle]: names[(turn - step) % circle]
            for step in range(1, circle // 2 + 1)
        }
        pairs |= {names[turn]: names[-1]} if circle < len(names) else {}
        yield pairs
        yield {peer: node for node, peer in pairs.items()}
