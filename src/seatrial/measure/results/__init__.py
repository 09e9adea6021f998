"""Reads the results of runs made elsewhere, recognising each format by its content."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.compute as pc

from seatrial.errors import BadInput
from seatrial.measure import tables
from seatrial.measure.results import aiperf, table, vllm
from seatrial.measure.results.run import ImportedRun

__all__ = ["ImportedRun", "read"]

MAX_BYTES = 1 << 30
_LONGEST = 366 * 86400


def read(path: Path) -> list[ImportedRun]:
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path}: a result file may be at most 1 GiB.")
    if tables.first_character(path) != "{":
        return table.read(path)
    try:
        objects = list(_objects(path))
        if "metadata" in objects[0] and "metrics" in objects[0]:
            return [_plausible(aiperf.records(objects))]
        return [_plausible(_summary(each)) for each in objects]
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}.") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise BadInput(f"{path} is not laid out as its tool writes it: {error!r}.") from None


def _objects(path: Path) -> Iterator[dict[str, Any]]:
    with tables.opened(path) as text:
        yield from msgspec.json.Decoder(dict[str, Any]).decode_lines(text.read())


def _plausible(run: ImportedRun) -> ImportedRun:
    """A clock that was stepped gives times below zero, which would meet any limit."""
    if run.requests is None:
        return run
    if not 0 < run.seconds <= _LONGEST:
        raise BadInput(f"the run cannot have lasted {run.seconds:g} s. Run it again.")
    times = {name: run.requests[name] for name in ("ttft", "answer_ttft", "latency")}
    for name, column in (times | {"itl": pc.list_flatten(run.requests["gaps"])}).items():
        for end in pc.min_max(column).as_py().values():
            if not 0 <= (end or 0) <= _LONGEST:
                raise BadInput(f"a request's {name} cannot be {end:g} s. Run it again.")
    return run


def _summary(found: dict[str, Any]) -> ImportedRun:
    if "aiperf_version" in found:
        return aiperf.summary(found)
    if "output_throughput" in found and "completed" in found:
        return vllm.run(found)
    if isinstance(found.get("metrics"), dict):
        if found.get("verdict") == "invalid":
            raise BadInput("this run was invalid, so it cannot be judged.")
        values = {name: float(value) for name, value in found["metrics"].items()}
        return ImportedRun(values, emulated=bool(found.get("labels")))
    raise BadInput("this is not a result of `seatrial --json`, `vllm bench serve` or AIPerf.")
