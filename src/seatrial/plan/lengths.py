"""A number of tokens, fixed or drawn: 1000, 500-2000, or 1000~300."""

import math
import re
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from seatrial.errors import BadInput
from seatrial.plan.values import MAX_TOKENS

_CUT_AT_DEVIATIONS = 6


@dataclass(frozen=True)
class Spread:
    least: int
    most: int
    lognormal: tuple[float, float] | None = None

    def draw(self, chance: Random) -> int:
        if self.lognormal:
            return min(self.most, max(self.least, round(chance.lognormvariate(*self.lognormal))))
        return chance.randint(self.least, self.most)


@cache
def spread(text: str) -> Spread:
    match = re.fullmatch(r"([0-9]{1,9})(?:\s*([-–~])\s*([0-9]{1,9}))?", text.strip())
    first, second = (int(match[1]), int(match[3] or match[1])) if match else (0, 0)
    found = Spread(first, second)
    if match and match[2] == "~" and first:
        variance = math.log1p((second / first) ** 2)
        shape = math.log(first) - variance / 2, math.sqrt(variance)
        found = Spread(1, first + _CUT_AT_DEVIATIONS * second, shape)
    if not 0 < found.least <= found.most <= MAX_TOKENS:
        raise BadInput(
            f'"{text}" is not a length up to {MAX_TOKENS:,}. Write 1000, an even spread such as '
            "500-2000, or a mean and standard deviation such as 1000~300."
        )
    return found


def _checked(text: str) -> str:
    spread(text)
    return text


Length = Annotated[str, AfterValidator(_checked), BeforeValidator(str)]
