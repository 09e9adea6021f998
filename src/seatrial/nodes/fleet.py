"""Machines that are asked to do things together. Arguments and results are plain data."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from seatrial.errors import BadInput, explain
from seatrial.phrase import some

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class Lost(BadInput):
    """A node has died, or can no longer be reached."""


class Node(Protocol):
    name: str
    """Empty for this machine, where there is no cluster."""

    def begin(self, work: Callable[[Any], T]) -> Callable[[], T]:
        """Gives `work` what is kept there, after all earlier work. Call the result to wait."""


class LocalNode:
    name = ""

    def __init__(self, resident: object) -> None:
        self._resident = resident

    def begin(self, work: Callable[[Any], T]) -> Callable[[], T]:
        result = work(self._resident)
        return lambda: result


class Fleet(Generic[S]):
    """Each node keeps an `S` between calls. Functions are module-level, and answers are by node."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = {node.name: node for node in nodes}
        self.names = list(self._nodes)

    @property
    def is_local(self) -> bool:
        return self.names == [""]

    @property
    def first(self) -> "Fleet[S]":
        return self.only(self.names[:1])

    def only(self, names: Iterable[str]) -> "Fleet[S]":
        return Fleet(self._nodes[name] for name in names)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> dict[str, T]:
        return self.ask(_plain, partial(function, *args, **kwargs))

    def one(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """On the first node alone."""
        return self.first.call(function, *args, **kwargs)[self.names[0]]

    def ask(
        self, function: Callable[Concatenate[S, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> dict[str, T]:
        return _unanimous(self.attempt(function, *args, **kwargs))

    def ask_each(self, function: Callable[[S, Any], T], own: Mapping[str, Any]) -> dict[str, T]:
        """The nodes that `own` names, each with its own argument."""
        work = {name: partial(_kept, function, (it,), {}) for name, it in own.items()}
        return _unanimous(self._gather(work))

    def attempt(
        self, function: Callable[Concatenate[S, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> dict[str, T | Exception]:
        """For what must reach every node that it can: a failure is that node's answer."""
        return self._gather(dict.fromkeys(self.names, partial(_kept, function, args, kwargs)))

    def _gather(self, work: Mapping[str, Callable[[S], T]]) -> dict[str, T | Exception]:
        begun = {name: _caught(partial(self._nodes[name].begin, it)) for name, it in work.items()}
        return {
            name: wait if isinstance(wait, Exception) else _caught(wait)
            for name, wait in begun.items()
        }


def on(names: Iterable[str]) -> str:
    """The start of a message about these nodes, or nothing where there is no cluster."""
    listed = some(list(names))
    return f"On {listed}: " if listed else ""


def at(names: Iterable[str]) -> str:
    """The same, for the end of one."""
    listed = some(list(names))
    return f" on {listed}" if listed else ""


def _plain(_: object, function: Callable[[], T]) -> T:
    return function()


def _kept(function: Callable[..., T], args: Any, kwargs: Any, resident: object) -> T:
    return function(resident, *args, **kwargs)


def _caught(function: Callable[[], T]) -> T | Exception:
    try:
        return function()
    except Exception as error:  # Even a bug on one node must not keep a rollback from the rest.
        return error


def _unanimous(answers: dict[str, T | Exception]) -> dict[str, T]:
    errors = {name: it for name, it in answers.items() if isinstance(it, Exception)}
    if lost := [name for name, error in errors.items() if isinstance(error, Lost)]:
        raise Lost(f"{some(lost)} stopped answering, and the nodes that remain prove nothing.")
    for name, error in errors.items():
        alike = (other for other, it in errors.items() if explain(it) == explain(error))
        users = name and isinstance(error, BadInput | OSError)
        raise BadInput(on(alike) + explain(error)) if users else error
    return {name: it for name, it in answers.items() if not isinstance(it, Exception)}
