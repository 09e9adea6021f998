"""The sampling process. Each source has a thread, so one that hangs holds up no other."""

import os
import select
import sys
import time
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence import telemetry
from seatrial.evidence.secrets import Redactor
from seatrial.evidence.telemetry import Sample
from seatrial.measure.telemetry import exporter, machine, remote
from seatrial.measure.telemetry.source import Raw, Source, sample
from seatrial.plan.telemetry import Telemetry

_PATIENCE = 3
"""Periods without an answer, after which each further one is marked as a gap."""


class Reader(Thread):
    def __init__(self, source: Source, interval: float, zero: float, out: SimpleQueue[Sample]):
        super().__init__(daemon=True)
        self._source, self._zero, self._out = source, zero, out
        self._period = max(interval, source.period)
        self._heard = time.monotonic()

    def run(self) -> None:
        before: Raw | None = None
        then = time.monotonic()
        while True:
            began = time.monotonic()
            try:
                raw: Raw | None = self._source.read()
            except Exception as error:  # Whatever a driver or a server does, it is only a gap.
                raw = None
                self._gap(str(error).rstrip(".") or type(error).__name__)
            now = self._heard = time.monotonic()
            if raw is not None:
                # After a hang, what was read says nothing of the time that went by.
                late = now - then > _PATIENCE * max(self._period, 1)
                seconds = min(now - then, self._period) if late else now - then
                self._out.put(
                    sample(self._source, now - self._zero, seconds, None if late else before, raw)
                )
            before, then = raw, now
            time.sleep(max(0, began + self._period - now))

    def watch(self) -> None:
        if time.monotonic() - self._heard > _PATIENCE * self._period:
            self._heard += self._period
            self._gap("no answer")

    def _gap(self, cause: str) -> None:
        at = round(time.monotonic() - self._zero, 4)
        self._out.put(Sample(at, self._source.name, gap=cause[:300]))


def record(settings: Telemetry, zero: float, folder: Path, base: Path, host: bool) -> None:
    """Until stdin closes."""
    newest: dict[str, Sample] = {}
    queue: SimpleQueue[Sample] = SimpleQueue()
    sources = [*(machine.sources() if host else []), *remote.sources(settings, base)]
    readers = [Reader(source, settings.interval, zero, queue) for source in sources]
    if settings.serve:
        exporter.serve(settings.serve, newest)
    for reader in readers:
        reader.start()
    print("ready", flush=True)
    redactor, closed = Redactor(os.environ.items(), [settings.power.command or ""]), False
    while not closed:
        closed = bool(select.select([sys.stdin], [], [], min(settings.interval, 1))[0])
        for reader in readers:
            reader.watch()
        if batch := [queue.get() for _ in range(queue.qsize())]:
            for each in batch:
                each.gap = each.gap and redactor.text(each.gap)
                each.faults = [redactor.text(line) for line in each.faults]
                newest[each.source] = each
            telemetry.append(folder, batch)


def main() -> None:
    settings, zero, folder, base, host = msgspec.json.decode(sys.stdin.buffer.readline())
    try:
        record(Telemetry.model_validate(settings), zero, Path(folder), Path(base), host)
    except (BadInput, OSError) as error:
        print(error, flush=True)
        sys.exit(1)


if __name__ == "__main__":
    main()
    os._exit(0)  # A usual exit would wait for any thread that is stuck on a tool.
