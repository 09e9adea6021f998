"""Telemetry on disk: a JSON line for each reading of each source, in a file for each hour."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from seatrial.errors import BadInput
from seatrial.metrics.telemetry import signal

FORMAT = 1
FOLDER = "telemetry"
Values = dict[str, dict[str, float]]
"""By signal, then by device."""


class Sample(Struct, omit_defaults=True):
    at: float
    """On the trial's clock."""
    source: str
    seconds: float = 0.0
    """The time before `at` that it stands for."""
    values: Values = {}
    gap: str | None = None
    """Why the source gave nothing."""
    resets: list[str] = []
    """Counters that went back, and so have no rate for this interval."""
    faults: list[str] = []
    node: str = ""
    """In a cluster, where it was read."""


_decoder = msgspec.json.Decoder(Sample)


def append(folder: Path, samples: list[Sample]) -> None:
    path = folder / f"v{FORMAT}-{max(int(samples[0].at), 0) // 3600:05}.jsonl"
    with path.open("ab") as file:
        file.write(b"".join(msgspec.json.encode(sample) + b"\n" for sample in samples))


def read(folder: Path) -> Iterator[Sample]:
    for path in sorted(folder.glob("v*.jsonl")):
        if not path.name.startswith(f"v{FORMAT}-"):
            raise BadInput(f"{path} is from a later Seatrial. Upgrade to read it.")
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                damaged = Sample(0, "sampler", gap=f"line {number} of {path.name} is damaged")
                yield _decode(line) or damaged


def _decode(line: bytes) -> Sample | None:
    """A kill or a full disk cuts a line short, and that must not cost the trial its report."""
    try:
        return _decoder.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def newest(folder: Path, tail: int = 1 << 19) -> dict[str, Sample]:
    """Each source's last, from the end of the files alone."""
    found: dict[str, Sample] = {}
    for path in sorted(folder.glob(f"v{FORMAT}-*.jsonl"))[-2:]:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail))
            found |= {it.node + it.source: it for it in map(_decode, file) if it}
    return found


def drained(folder: Path) -> Iterator[list[Sample]]:
    """Each time, what has been added since the last. Files that are finished with are deleted."""
    done: dict[Path, int] = {}
    while True:
        paths, samples = sorted(folder.glob("v*.jsonl")), list[Sample]()
        for path in paths:
            with path.open("rb") as file:
                file.seek(done.setdefault(path, 0))
                whole = [line for line in file if line.endswith(b"\n")]
            done[path] += sum(map(len, whole))
            samples += filter(None, map(_decode, whole))
        for path in paths[:-2]:
            path.unlink()
            del done[path]
        yield samples


def combined(sample: Sample) -> dict[str, float]:
    """One figure for each signal, over its devices."""
    ways: dict[str, Callable[[Iterable[float]], float]] = {"sum": sum, "max": max, "mean": fmean}
    return {
        name: ways[signal(name).across](devices.values())
        for name, devices in sample.values.items()
        if devices
    }


def over_nodes(readings: dict[str, dict[str, float]]) -> dict[str, float]:
    """The same over nodes. A signal that any lacks is left out, as that one may be the worst."""
    everywhere = set.intersection(*map(set, readings.values()))
    values = {
        name: {node: it[name] for node, it in readings.items()} for name in sorted(everywhere)
    }
    return combined(Sample(0, "", values=values))
