"""Commands that take one measurement."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from seatrial import metrics, units
from seatrial.cli import output
from seatrial.cli.options import quantity
from seatrial.errors import BadInput
from seatrial.units import Unit

if TYPE_CHECKING:
    from seatrial.trial.single import Reading


def inspect(json: output.Json = False) -> None:
    """List this machine's processors, memory and accelerators."""
    from seatrial.trial import single

    _print(single.inspect(), json)


def storage(
    path: Annotated[Path, typer.Argument(help="A folder on the storage. Only a new file is used.")],
    size: Annotated[str, typer.Option(help="The size of that file.")] = "1GB",
    duration: Annotated[str, typer.Option(help="How long to read it for.")] = "5s",
    json: output.Json = False,
) -> None:
    """Measure sequential write and read bandwidth with direct I/O."""
    from seatrial.trial import single

    length, seconds = (
        quantity("--size", size, Unit.BYTES),
        quantity("--duration", duration, Unit.SECONDS),
    )
    output.progress(f"Writing {size} to {path}, then reading for {duration}")
    _print(single.probe_storage(path, int(length), seconds), json)


def load(
    url: Annotated[str, typer.Argument(help="The server, such as http://127.0.0.1:8000.")],
    model: Annotated[str, typer.Option(help="The model's name on the server.")],
    input_tokens: int = 1000,
    output_tokens: int = 100,
    concurrency: int = 1,
    requests: int = 100,
    tokenizer: Annotated[
        str | None,
        typer.Option(help="A folder or hub id, or `words` for none. [default: the model]"),
    ] = None,
    api: Annotated[
        Literal["completions", "chat"] | None,
        typer.Option(help="[default: completions, unless the URL says chat]"),
    ] = None,
    timeout: Annotated[str, typer.Option(help="For each request.")] = "30min",
    json: output.Json = False,
) -> None:
    """Send one run of load to an OpenAI-compatible server. Set SEATRIAL_API_KEY if it needs one."""
    from pydantic import ValidationError

    from seatrial.plan.schema import Synthetic, check_url
    from seatrial.trial import single

    try:
        workload = Synthetic(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            concurrency=[concurrency],
            requests=requests,
            api=api or ("chat" if "/chat/" in url else "completions"),
            timeout=quantity("--timeout", timeout, Unit.SECONDS),
        )
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-")
        raise BadInput(f"--{option} {first['msg'].removeprefix('Input ')}.") from None
    _print(single.load(check_url(url), model, tokenizer, workload, output.progress), json)


def _print(reading: "Reading", json: bool) -> None:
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
        for name, value in reading.metrics.items():
            print(f"{name:<20} {units.show(value, metrics.named(name).unit)}")
    for error, count in errors:
        output.say(f"{count} failed: {error}")
    for cause in broken:
        output.say(f"Invalid: {cause}")
    if reading.metrics.get("requests.ok") == 0:
        raise typer.Exit(output.FAILED)
    raise typer.Exit(output.UNDECIDED if broken else 0)
