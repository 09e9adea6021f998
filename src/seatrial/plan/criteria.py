"""Criteria such as "restore.ttft.p50 improves >= 25%". They are parsed, never evaluated."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from seatrial import units
from seatrial.errors import BadInput, suggestion
from seatrial.metrics import Metric
from seatrial.units import Unit

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
Verb = Literal["is", "improves", "worsens", "drifts"]
_VERBS: dict[str, Verb] = {"improves": "improves", "worsens": "worsens", "drifts": "drifts"}
_SHAPE = re.compile(r"([^\s<>=!]+)(?:\s+([^\s<>=!]+))?\s*(<=|>=|==|<|>)\s*([^<>=]+)")
_FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # As Chinese keyboards type.
_SPELLINGS = str.maketrans({"≤": "<=", "≥": ">=", "×": "x"}) | _FULL_WIDTH
_MAX_LENGTH = 300


@dataclass(frozen=True)
class Criterion:
    text: str
    subject: str
    verb: Verb
    operator: str
    quantity: str


@dataclass(frozen=True)
class Limit:
    amount: float
    relative: bool
    """True where `amount` is a share of the baseline, not a quantity in the metric's unit."""


def parse(text: str) -> Criterion:
    if len(text) > _MAX_LENGTH:
        raise BadInput(f"a criterion may have at most {_MAX_LENGTH} characters.")
    plain = text.translate(_SPELLINGS)
    plain = " ".join(plain.split())
    match = _SHAPE.fullmatch(plain)
    if not match:
        raise BadInput(
            f'cannot read the criterion "{text}". Write a metric, one of <= >= == < >, and a '
            'limit, as in "chat.ttft.p99 <= 2 s" or "chat.throughput improves >= 25%".'
        )
    subject, word, comparison, quantity = match.groups()
    if word and word.lower() not in _VERBS:
        raise BadInput(f'unknown word "{word}" in "{text}". {suggestion(word, _VERBS)}')
    verb: Verb = _VERBS[word.lower()] if word else "is"
    expected = ">" if verb == "improves" else "<"
    if verb != "is" and not comparison.startswith(expected):
        raise BadInput(f'"{verb} {comparison}" sets no useful limit. Write "{verb} {expected}=".')
    return Criterion(plain, subject, verb, comparison, quantity)


def limit(criterion: Criterion, metric: Metric) -> Limit:
    """Reads the right-hand side in the metric's unit."""
    quantity, verb = criterion.quantity, criterion.verb
    if metric.unit is Unit.TEXT:
        if (verb, criterion.operator) != ("is", "=="):
            raise BadInput(f"{metric.name} is text: use ==, with * for anything.")
        return Limit(math.nan, relative=False)
    if criterion.operator == "==" and not metric.counted:
        raise BadInput(f"{metric.name} is an estimate, so it never equals a limit. Use <= or >=.")
    if verb == "drifts":
        if not quantity.endswith("%") or metric.unit in (Unit.COUNT, Unit.FRACTION):
            raise BadInput('drift is a share of a time or a rate, as in "throughput drifts <= 5%".')
        return Limit(units.parse(quantity, Unit.FRACTION), relative=True)
    if verb == "improves" and quantity.lower().endswith("x"):
        factor = units.parse(quantity[:-1], Unit.COUNT)
        if not 1 <= factor <= 1e6:
            raise BadInput(
                f'"{quantity}" is not a gain from 1x to a million. For a loss use "worsens".'
            )
        return Limit(1 - 1 / factor if metric.better == "lower" else factor - 1, relative=True)
    # On a metric that is itself a share, a percentage is so many points of it.
    if verb != "is" and quantity.endswith("%") and metric.unit is not Unit.FRACTION:
        share = units.parse(quantity, Unit.FRACTION)
        if share >= 1 and (verb == "improves") == (metric.better == "lower"):
            raise BadInput(
                f"{metric.name} cannot fall by {quantity}. "
                'A ratio of a half is 50%, and a gain may be a factor, as in "improves >= 5x".'
            )
        return Limit(share, relative=True)
    rate = metric.unit in (Unit.TOKEN_RATE, Unit.REQUEST_RATE)
    if verb != "is" and rate and quantity[-1].isdigit() and units.parse(quantity, metric.unit):
        raise BadInput(f'write "{quantity}%" or "{quantity} {metric.unit}".')
    return Limit(_amount(quantity, metric.unit), relative=False)


def _amount(quantity: str, unit: Unit) -> float:
    share = 1.0
    if match := re.fullmatch(r"(.*%) of (.*)", quantity, re.I):
        share, quantity = units.parse(match[1], Unit.FRACTION), match[2]
    amount = share * units.parse(quantity, unit)
    if unit is Unit.FRACTION and amount >= 1 and not quantity.endswith("%"):
        raise BadInput(f'"{quantity}" is ambiguous for a share. Write it with a % sign.')
    return amount
