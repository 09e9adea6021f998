"""Quantities as people write them, to and from base units."""

import math
import re
from decimal import Decimal
from enum import StrEnum

from seatrial.errors import BadInput
from seatrial.phrase import Phrase


class Unit(StrEnum):
    SECONDS = "s"
    BYTES = "B"
    BANDWIDTH = "B/s"
    FRACTION = "fraction"
    COUNT = "count"
    TOKEN_RATE = "tokens/s"
    REQUEST_RATE = "requests/s"
    RATE = "/s"
    IOPS = "IOPS"
    FLOPS = "FLOP/s"
    LANE_SPEED = "GT/s"
    WATTS = "W"
    JOULES = "J"
    CELSIUS = "°C"
    MONEY = "money"
    TEXT = "text"


_DECIMAL = {prefix: 1000**power for power, prefix in enumerate(["", "k", "m", "g", "t", "p"])}
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("kmgtp", start=1)}
_BYTES = {f"{prefix}b": scale for prefix, scale in (_DECIMAL | _BINARY).items()}
_SECONDS: dict[str, int | Decimal] = {
    **dict.fromkeys(["us", "µs", "μs"], Decimal("1e-6")),
    "ms": Decimal("1e-3"),
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_SCALES: dict[Unit, dict[str, int | Decimal]] = {
    Unit.SECONDS: _SECONDS,
    Unit.BYTES: {**_BYTES},
    Unit.BANDWIDTH: {
        **{f"{name}/s": scale for name, scale in _BYTES.items()},
        **{f"{prefix}bit/s": Decimal(scale) / 8 for prefix, scale in _DECIMAL.items()},
    },
    Unit.FRACTION: {"": 1, "%": Decimal("0.01")},
    Unit.COUNT: {"": 1},
    Unit.MONEY: {"": 1},
    Unit.TOKEN_RATE: dict.fromkeys(["", "/s", "tok/s", "token/s", "tokens/s"], 1),
    Unit.REQUEST_RATE: dict.fromkeys(["", "/s", "req/s", "request/s", "requests/s"], 1),
    Unit.RATE: dict.fromkeys(["", "/s"], 1),
    Unit.IOPS: {f"{it}{name}": _DECIMAL[it] for it in ["", "k", "m"] for name in ["", "iops"]},
    Unit.FLOPS: {f"{it}{name}": _DECIMAL[it] for it in _DECIMAL for name in ["flop/s", "flops"]},
    Unit.LANE_SPEED: {"gt/s": 1},
    Unit.WATTS: {"w": 1, "kw": 1000},
    Unit.JOULES: {"j": 1, "kj": 1000, "wh": 3600, "kwh": 3_600_000},
    Unit.CELSIUS: dict.fromkeys(["c", "°c", "℃"], 1),
}
_EXAMPLES = {
    Unit.SECONDS: "a time, such as 50 ms, 2 s or 72 h",
    Unit.BYTES: "a size, such as 512 MB, 192 GB or 2 TiB",
    Unit.BANDWIDTH: "a bandwidth, such as 11 GB/s or 100 Gbit/s",
    Unit.FRACTION: "a share, such as 5% or 0.05",
    Unit.COUNT: "a plain number, such as 8",
    Unit.MONEY: "a plain amount in the plan's currency, such as 2.5",
    Unit.TOKEN_RATE: "a rate, such as 500 tokens/s",
    Unit.REQUEST_RATE: "a rate, such as 20 requests/s",
    Unit.RATE: "a rate, such as 20/s",
    Unit.IOPS: "a rate, such as 500k IOPS",
    Unit.FLOPS: "a rate, such as 600 TFLOP/s",
    Unit.LANE_SPEED: "a PCIe speed, such as 32 GT/s",
    Unit.WATTS: "a power, such as 700 W or 10 kW",
    Unit.JOULES: "an energy, such as 2 J or 5 kWh",
    Unit.CELSIUS: "a temperature, such as 85 C",
}
_QUANTITY = re.compile(
    r"([0-9]{1,24}(?:\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]{1,2})?\s*(\S*)(?: (iops))?", re.I
)


def parse(text: str, unit: Unit) -> float:
    """Reads "192 GB" or "50ms". Only zero may leave out a unit that the quantity has."""
    if match := _QUANTITY.fullmatch(text.strip()):
        number, suffix = Decimal(match[1] + (match[2] or "")), match[3] + (match[4] or "")
        if unit is Unit.BANDWIDTH and suffix.endswith("b/s"):
            raise BadInput(f'"{text}" could be bits or bytes. Write GB/s or Gbit/s.')
        if (scale := _SCALES[unit].get(suffix.lower())) is not None:
            return float(number * scale)
        if number == 0 and not suffix:
            return 0.0
    raise BadInput(f'"{text}" is not {_EXAMPLES[unit]}.')


def show(value: float | None, unit: Unit) -> str:
    """Three significant figures, in the unit that a person would pick."""
    if value is None or math.isnan(value):
        return Phrase("unknown")
    if math.isinf(value):
        return Phrase("never (failed)")
    match unit:
        case Unit.SECONDS:
            steps = [(3600.0, "h"), (120.0, "min"), (1.0, "s")]
            name = next((name for start, name in steps if abs(value) >= start), "ms")
            return f"{_figures(value / float(_SECONDS[name]))} {name}"
        case Unit.BYTES | Unit.BANDWIDTH | Unit.FLOPS:
            prefix = next((p for p in "ptgmk" if abs(value) >= _DECIMAL[p]), "")
            return f"{_figures(value / _DECIMAL[prefix])} {prefix.upper().replace('K', 'k')}{unit}"
        case Unit.JOULES if abs(value) >= 3600:
            return f"{_figures(value / 3600)} Wh"
        case Unit.FRACTION:
            return f"{_figures(round(100 * value, 9) + 0)}%"
        case Unit.COUNT | Unit.MONEY:
            return _figures(value)
        case _:
            return f"{_figures(value)} {unit}"


def _figures(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
