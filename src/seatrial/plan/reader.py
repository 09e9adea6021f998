"""Reads a plan file, and remembers the line that each part came from."""

import hashlib
import pwd
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from seatrial.errors import BadInput, suggestion
from seatrial.plan import rules
from seatrial.plan.schema import Plan
from seatrial.plan.values import Location, Problem
from seatrial.plan.workloads import Trace

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 50_000  # Counted after aliases are expanded.
_NUMBER = re.compile(r"[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?")


@dataclass(frozen=True)
class PlanFile:
    plan: Plan
    path: Path
    lines: dict[Location, int]

    @property
    def folder(self) -> Path:
        """Where hooks run, and where relative paths start."""
        return self.path.absolute().parent

    def refuse(self, problems: Iterable[Problem]) -> None:
        _refuse(self.path, self.lines, problems)


def read(path: Path) -> PlanFile:
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise BadInput(f"{path}: a plan may be at most 1 MiB.")
    for number, line in enumerate(text.split(b"\n"), 1):
        if re.match(rb"[ -]*(\w+:)?\xc2\xa0", line):
            raise BadInput(f"{path}:{number}: there is a non-breaking space. Type a plain one.")
    data, lines = _parse(path, text)
    try:
        source = PlanFile(Plan.model_validate(data), path, lines)
    except ValidationError as error:
        _refuse(path, lines, _explain(error.errors(), lines))
        raise
    source.refuse(rules.problems(source.plan))
    return pin_traces(source)


def pin_traces(source: PlanFile) -> PlanFile:
    """Puts each trace's digest in the plan, or holds the file to the one that is there."""
    workloads = dict(source.plan.workloads)
    for name, workload in source.plan.used_workloads().items():
        if not isinstance(workload, Trace):
            continue
        here, path = ("workloads", name, "file"), source.folder / Path(workload.file).expanduser()
        if not path.is_file():
            source.refuse([(here, f"{path} is not a file.")])
        if workload.sha256 not in (None, digest := sha256(path)):
            source.refuse([(here, f'{path} is not the trace that "sha256" names.')])
        workloads[name] = workload.model_copy(update={"sha256": digest})
    return replace(source, plan=source.plan.model_copy(update={"workloads": workloads}))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _parse(path: Path, text: bytes) -> tuple[object, dict[Location, int]]:
    """Leaves every scalar as text for the schema to read, so `no` and `1:30` stay as typed."""
    lines: dict[Location, int] = {}

    def fault(node: Any, message: str) -> BadInput:
        return BadInput(f"{path}:{node.start_mark.line + 1}: {message}")

    def value(node: yaml.Node, location: Location) -> object:
        lines.setdefault(location, node.start_mark.line + 1)
        if len(location) > MAX_DEPTH or len(lines) > MAX_VALUES:
            raise fault(node, f"a plan may nest {MAX_DEPTH} deep and hold {MAX_VALUES} values.")
        if isinstance(node, yaml.SequenceNode):
            return [value(item, (*location, n)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return {
                key: value(item, (*location, key)) for key, item in pairs(node, location).items()
            }
        if node.tag.endswith(":null"):
            return None
        return _for_a_server(node) if location[:3:2] == ("workloads", "body") else node.value

    def pairs(node: yaml.Node, location: Location, depth: int = 0) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode) or depth > MAX_DEPTH:
            raise fault(node, '"<<" takes one mapping, such as *name.')
        own: dict[str, yaml.Node] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise fault(key, "a key must be plain text.")
            if key.value in own:
                raise fault(key, f'"{key.value}" appears twice here. Keep one.')
            own[key.value] = item
            lines.setdefault((*location, key.value), key.start_mark.line + 1)
        merged = pairs(own.pop("<<"), location, depth + 1) if "<<" in own else {}
        return merged | own

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        tokens = list(yaml.scan(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        hint = "Indent with spaces, and quote values that hold : or #."
        raise BadInput(f"{path}:{mark.line + 1 if mark else 1}: {cause}. {hint}") from None
    except yaml.YAMLError:
        raise BadInput(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise BadInput(f"{path}: a plan may nest {MAX_DEPTH} deep.") from None
    except (ValueError, OverflowError):  # From an escape such as "C:\Uffffffff".
        raise BadInput(f"{path}: a \\U escape names no character. Use single quotes.") from None
    for token in tokens:
        if mistake := _mistake(token):
            raise fault(token, mistake)
    if not isinstance(root, yaml.MappingNode):
        raise BadInput(f'{path}:1: a plan is a YAML mapping with at least "name" and "gates".')
    return value(root, ()), lines


def _mistake(token: yaml.Token) -> str | None:
    if isinstance(token, yaml.TagToken):  # "check: ! mountpoint /mnt" would lose its "!".
        return 'YAML reads a leading "!" as a tag. Put the value in quotes.'
    text = token.value if isinstance(token, yaml.ScalarToken) else ""
    if re.search("[\ud800-\udfff]", text):
        return "a \\u escape here is half of a character. Type the character itself."
    if home := re.match(r"~([^\W\d][^/\0]*)", text):
        try:
            pwd.getpwnam(home[1])
        except KeyError:
            return f'"{home[0]}" is no user\'s home. Did you mean "~/{text[1:]}"?'
    return None


def _for_a_server(node: Any) -> object:
    """No schema says what a body holds. To YAML itself, 1e-3 is text, 010 is 8 and 1:30 is 90."""
    if node.tag.endswith(":bool"):
        return yaml.SafeLoader.bool_values[node.value.lower()]
    if node.style or len(node.value) > 40 or not _NUMBER.fullmatch(node.value):
        return node.value
    return float(node.value) if re.search("[.eE]", node.value) else int(node.value)


def _explain(errors: list[ErrorDetails], lines: dict[Location, int]) -> Iterator[Problem]:
    misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    for error in errors:
        where, context = error["loc"], error.get("ctx", {})
        location = _written(where, lines)
        key = next((part for part in reversed(location) if isinstance(part, str)), "")
        match error["type"]:
            case "missing" if where[:-1] in misspelt:
                continue
            case "missing":
                yield location, f'"{where[-1]}" is missing.'
            case "extra_forbidden":
                yield location, f'unknown key "{key}". {suggestion(key, _keys(Plan, where[:-1]))}'
            case "union_tag_invalid" if context["tag"] == "None":
                yield (*location, "kind"), '"kind" has no value.'
            case "union_tag_invalid":
                kinds = context["expected_tags"].replace("'", "").split(", ")
                hint = suggestion(context["tag"], kinds)
                yield (*location, "kind"), f'unknown kind "{context["tag"]}". {hint}'
            case "union_tag_not_found":
                yield location, '"kind" is missing.'
            case "value_error":
                yield location, str(context["error"])
            case "model_type" | "dict_type" | "model_attributes_type":
                yield location, f'"{key}" must be a mapping of keys to values.'
            case "too_short":
                yield location, f'"{key}" needs at least one entry.'
            case _ if error["input"] is None:
                yield location, f'"{key}" has no value. Give one, or remove the line.'
            case _:
                rule = error["msg"].removeprefix("Input ").partition(",")[0]
                yield location, f'"{key}" {rule}, not {error["input"]!r:.60}.'


def _written(where: Location, lines: dict[Location, int]) -> Location:
    """The part of pydantic's location that is in the file: it adds steps such as a union's tag."""
    location: Location = ()
    for part in where:
        if (*location, part) in lines:
            location = (*location, part)
    return location


def _keys(model: type[BaseModel], where: Location) -> list[str]:
    """The keys that the schema allows at a location."""
    if not where:
        return list(model.model_fields)
    annotation, rest = model.model_fields[str(where[0])].annotation, where[1:]
    if get_origin(annotation) is dict or (rest and isinstance(rest[0], int)):
        rest = rest[1:]
    options = list(_models(annotation))
    if "kind" in options[0].model_fields:
        options = [
            each for each in options if rest[0] in get_args(each.model_fields["kind"].annotation)
        ]
        rest = rest[1:]
    return _keys(options[0], rest)


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if get_origin(annotation) is None and hasattr(annotation, "model_fields"):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _refuse(path: Path, lines: dict[Location, int], problems: Iterable[Problem]) -> None:
    found = sorted({(lines[_written(where, lines)], message) for where, message in problems})
    if found:
        raise BadInput("\n".join(f"{path}:{line}: {message}" for line, message in found[:20]))
