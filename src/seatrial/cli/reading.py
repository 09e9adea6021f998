"""Takes and prints one measurement."""

import importlib
from collections import Counter
from typing import TYPE_CHECKING

import typer

from seatrial import units
from seatrial.cli import options, output

if TYPE_CHECKING:
    from seatrial.metrics import Catalogue
    from seatrial.trial.single import Reading


def probe(kind: str, json: bool, **given: object) -> None:
    settings = options.settings(
        importlib.import_module(f"seatrial.plan.probes.{kind}").Settings, **given
    )

    from seatrial.trial import single

    output.progress(f"Probing {kind}")
    with output.working(f"Probing {kind}", quiet=5):
        found = single.probe(settings)
    show(found, json)


def show(reading: "Reading", json: bool) -> None:
    broken = [check.detail for check in reading.checks if not check.holds]
    errors = Counter(reading.errors).most_common(10)
    if json:
        judged = {"verdict": "invalid", "causes": broken} if broken else {}
        failures = {"errors": dict(errors)} if errors else {}
        described = {"labels": reading.labels, "notes": reading.notes}
        output.json({"metrics": reading.metrics, **described, **failures, **judged})
    else:
        for line in [*(f"Measured on an {label}." for label in reading.labels), *reading.notes]:
            print(line)
        table(reading.metrics, reading.catalogue)
    for error, count in errors:
        output.say(f"{count} failed: {error}")
    for cause in broken:
        output.say(f"Invalid: {cause}")
    if reading.metrics.get("requests.ok") == 0:
        raise typer.Exit(output.FAILED)
    raise typer.Exit(output.UNDECIDED if broken else 0)


def table(metrics: dict[str, float], catalogue: "Catalogue") -> None:
    width = max(map(len, metrics), default=0) + 1
    for name, value in metrics.items():
        print(f"{name:<{width}} {units.show(value, catalogue[name].unit)}")


def printable(text: str) -> str:
    """A saved file comes from someone else, and must not steer the terminal."""
    return "".join(it if it.isprintable() else "?" for it in text)
