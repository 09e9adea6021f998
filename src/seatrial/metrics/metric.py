"""What a metric is."""

from dataclasses import dataclass
from typing import Literal

from seatrial.units import Unit


@dataclass(frozen=True)
class Metric:
    name: str
    unit: Unit
    better: Literal["lower", "higher"]
    meaning: str
    counted: bool = False
    """A tally of what happened, judged as it stands and not as an estimate."""
    timing: str | None = None
    """The per-request timing that this summarises, if any."""
    quantile: float | None = None


class Catalogue:
    """The metrics of one kind of measurement. Override `find` where names follow a pattern."""

    def __init__(self, *usual: Metric) -> None:
        self.usual = usual

    def find(self, name: str) -> Metric | None:
        return next((metric for metric in self.usual if metric.name == name), None)

    def __getitem__(self, name: str) -> Metric:
        if metric := self.find(name):
            return metric
        raise KeyError(name)
