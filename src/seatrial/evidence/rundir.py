"""The run directory: written as the trial goes, and read back to judge it again."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from seatrial.errors import BadInput, naming
from seatrial.evidence import requests, telemetry
from seatrial.evidence.records import FORMAT, AnyRecord, Environment, Evidence, Probed, Record, Run
from seatrial.evidence.secrets import Redactor
from seatrial.evidence.signature import MANIFEST
from seatrial.evidence.verdict import TrialVerdict
from seatrial.phrase import plain
from seatrial.plan import rules
from seatrial.plan.schema import Plan

PLAN, ENVIRONMENT, JOURNAL = "plan.json", "environment.json", "journal.jsonl"
PLAN_SIGNATURES = "plan.dsse.json"
VERDICT, REPORT = "verdict.json", "report.html"
_FREE_TEXT = {"command", "output", "detail", "reason"}
_T = TypeVar("_T")


class RunDirectory:
    """Holds nothing in memory, however long the trial, and is locked against a second one."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path = path
        self.redactor = Redactor.for_plan(plan)
        self._plan = plan
        self._began = time.monotonic()
        path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"Another trial is running in {path}. Change --out.") from None

    def begin(self, environment: Environment) -> None:
        if any(self.path.iterdir()):
            raise BadInput(
                f"{self.path} is not empty, and evidence is never overwritten. "
                "Change --out, or give --resume."
            )
        self.write(JOURNAL, b"")
        self.write(PLAN, plan_json(self._plan))
        self.write_json(ENVIRONMENT, environment)

    def reopen(self, elapsed: float) -> None:
        """Takes off the seal, and any record that a kill cut short."""
        self._began -= elapsed
        for name in (MANIFEST, f"{MANIFEST}.new", VERDICT, REPORT):
            (self.path / name).unlink(missing_ok=True)
        os.truncate(self.path / JOURNAL, (self.path / JOURNAL).read_bytes().rfind(b"\n") + 1)

    @property
    def origin(self) -> float:
        """The moment, on the monotonic clock, that records count from."""
        return self._began

    def record(self, *records: Record) -> None:
        for record in records:
            record.at = time.monotonic() - self._began
            for name in _FREE_TEXT.intersection(record.__struct_fields__):
                setattr(record, name, self.redactor.text(getattr(record, name)))
            if isinstance(record, Probed):
                record.result.output = self.redactor.text(record.result.output)
        self._write(JOURNAL, msgspec.json.Encoder(enc_hook=plain).encode_lines(records), "ab")

    def note(self, record: Record) -> None:
        """Journals if it can. A full disk must not stand between a change and its undoing."""
        with suppress(OSError):
            self.record(record)

    def record_run(self, run: Run, table: pa.Table) -> None:
        packed = pa.BufferOutputStream()
        pq.write_table(requests.masked(table, self.redactor.text), packed, compression="zstd")
        self._write(_table_name(run.number), packed.getvalue(), "wb")
        self.record(run)

    def append_text(self, name: str, text: str) -> None:
        self._write(name, self.redactor.text(text).encode(), "ab")

    def write_json(self, name: str, value: object) -> None:
        self.write(name, _json(value))

    def write(self, name: str, data: bytes) -> None:
        self._write(name, data, "wb")

    def _write(self, name: str, data: bytes, mode: str) -> None:
        path = self.path / name
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())


def plan_json(plan: Plan) -> bytes:
    """The plan as the evidence holds it and as it is signed: whole, with its secrets masked."""
    return _json(Redactor.for_plan(plan).plan(plan.model_dump()))


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=plain)) + b"\n"


def require_readable(path: Path) -> None:
    if not (path / ENVIRONMENT).is_file():
        raise BadInput(f"{path} is not a run directory: it has no {ENVIRONMENT}.")
    if (found := _read(path / ENVIRONMENT, _Versioned).format) != FORMAT:
        raise BadInput(f"{path} has format {found}, and this Seatrial reads {FORMAT}. Upgrade it.")


def load(path: Path) -> Evidence:
    require_readable(path)
    try:
        plan = Plan.model_validate_json((path / PLAN).read_bytes())
    except ValidationError as error:
        raise BadInput(f"{path / PLAN} is not a plan: {error.errors()[0]['msg']}.") from error
    for _, message in rules.problems(plan):
        raise BadInput(f"{path / PLAN}: {message}")
    environment = _read(path / ENVIRONMENT, Environment)
    samples = partial(telemetry.read, path / telemetry.FOLDER)
    return Evidence(plan, environment, list(_journal(path / JOURNAL)), Tables(path), samples)


def load_verdict(path: Path) -> TrialVerdict:
    return _read(path / VERDICT, TrialVerdict)


class _Versioned(msgspec.Struct):
    format: int


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is damaged: {error}.") from error


def _journal(path: Path) -> Iterator[Record]:
    decoder = msgspec.json.Decoder(AnyRecord)
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.endswith(b"\n"):
                return  # The trial was killed as it wrote this.
            try:
                yield decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise BadInput(f"{path}:{number}: {error}.") from error


def _table_name(number: int) -> str:
    return f"requests/{number:06}.parquet"


class Tables(Mapping[int, pa.Table]):
    """Reads request tables on demand, so that a long trial need not fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __getitem__(self, number: int) -> pa.Table:
        path = self._path / _table_name(number)
        try:
            table = pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False)
            return table if table.schema == requests.SCHEMA else table.cast(requests.SCHEMA)
        except (pa.ArrowException, ValueError) as error:
            raise BadInput(f"{path} is damaged: {error}") from error

    def __iter__(self) -> Iterator[int]:
        return (int(path.stem) for path in sorted(self._path.glob("requests/*.parquet")))

    def __len__(self) -> int:
        return sum(1 for _ in self)
