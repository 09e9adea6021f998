"""Keeps watch while load runs: the live limits, the engine, and in a soak the kernel log."""

import time
from collections.abc import Iterator

import pyarrow as pa

from seatrial.evidence import requests
from seatrial.evidence.records import Fault, Turn
from seatrial.judge import samples
from seatrial.measure import kernel_log
from seatrial.metrics import LOAD
from seatrial.nodes.fleet import on
from seatrial.plan.criteria import OPERATORS
from seatrial.plan.targets import live_limit
from seatrial.trial.context import Invalid
from seatrial.trial.rig import Rig
from seatrial.units import show

WINDOW, FEWEST = 200, 20
"""A live limit looks at the latest requests, once there are enough that one does not decide."""

_EVERY = 0.9
_BLIND_SECONDS = 120


class Tripped(Exception):
    """A hard fault is in the journal, where it decides the gate."""


class Watch:
    def __init__(self, rig: Rig, *, kernel: bool = False) -> None:
        self._rig, self._context = rig, rig.context
        self._limits = [live_limit(text) for text in rig.context.plan.limits]
        self._recent: dict[str, pa.Table] = {}  # By arm.
        self._looked = time.monotonic()
        self._last_seen: dict[str, float] = {}  # By signal.
        self.kernel_log_read = kernel and None not in self._kernel_lines().values()
        self.disrupted = False
        """While the plan is causing faults on purpose."""
        self.tripped = False

    def look(self, turn: Turn, finished: pa.Table, stalled: float, *, now: bool = False) -> bool:
        """Whether to stop. This runs inside the client's loop, so it is brief and seldom."""
        if self._limits:
            window = pa.concat_tables([self._recent.get(turn.arm, requests.table([])), finished])
            self._recent[turn.arm] = window.slice(max(0, len(window) - WINDOW))
        if due := not self.tripped and (now or time.monotonic() - self._looked >= _EVERY):
            self._looked = time.monotonic()
            self._context.monitor.collect(now=now)
            self.record(*self._kernel_faults(turn), *self._broken_limits(turn, stalled))
        failures = finished["error"].null_count < len(finished)
        return self.tripped or ((due or failures) and self._rig.engine.has_exited())

    def after_run(self, turn: Turn) -> None:
        self.look(turn, requests.table([]), 0, now=True)
        if cause := self._rig.engine.exit():
            self.record(Fault(turn, "engine exit", cause))
        if self.tripped:
            raise Tripped

    def record(self, *faults: Fault) -> None:
        for fault in faults:
            self._context.progress(f"  {fault.kind}: {fault.detail}")
            self._context.rundir.record(fault)
            self.tripped |= fault.hard

    def _kernel_faults(self, turn: Turn) -> Iterator[Fault]:
        for node, lines in self._kernel_lines().items() if self.kernel_log_read else []:
            self.kernel_log_read &= lines is not None
            for line in lines or []:
                if line.is_fault:
                    planned = self.disrupted and not line.is_hard
                    yield Fault(turn, "kernel", on([node]) + line.message, line.is_hard, planned)

    def _kernel_lines(self) -> dict[str, list[kernel_log.Line] | None]:
        return self._context.fleet.call(kernel_log.new_lines)

    def _reading(self, name: str) -> float:
        value, silent = self._context.monitor.reading(name, self._rig.engine.hosts.names)
        if not silent:
            self._last_seen[name] = time.monotonic()
        elif time.monotonic() - self._last_seen.setdefault(name, time.monotonic()) > _BLIND_SECONDS:
            cause = f'Telemetry gives no "{name}", so its live limit protects nothing.'
            raise Invalid(on(silent) + cause)
        return value or 0

    def _broken_limits(self, turn: Turn, stalled: float) -> Iterator[Fault]:
        if not self._limits:
            return
        recent = self._recent[turn.arm]
        # Failures have a limit of their own, or one of them would trip every limit on a tail.
        whole = samples.of_requests(recent, stall=stalled)
        answered = samples.of_requests(recent.filter(requests.succeeded(recent)), stall=stalled)
        for limit in self._limits:
            metric = limit.metric
            value = samples.value(metric, answered if metric.timing else whole)
            if not LOAD.find(metric.name):
                value = self._reading(metric.name)
            elif len(recent) < FEWEST and not metric.name.endswith(".max"):
                value = 0
            if metric.timing in ("ttft", "latency") and not value > stalled:
                value = stalled  # Every request in flight has waited at least this long.
            if value > 0 and not OPERATORS[limit.criterion.operator](value, limit.limit.amount):
                found = show(value, metric.unit)
                yield Fault(turn, "live limit", f'"{limit.criterion.text}" tripped at {found}.')
