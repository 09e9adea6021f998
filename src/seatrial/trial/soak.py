"""Whole cycles of the workloads, on one engine, for as long as the plan says."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from queue import SimpleQueue

from seatrial.evidence import rundir
from seatrial.evidence.records import Evidence, Fault, Gap, Gauged, Run, Soaked, Turn
from seatrial.evidence.telemetry import over_nodes
from seatrial.judge import gates
from seatrial.judge.series import Series
from seatrial.measure import gauges
from seatrial.nodes.fleet import on
from seatrial.plan.schema import SoakGate
from seatrial.trial import metering
from seatrial.trial.disruptions import Disruptions
from seatrial.trial.loading import Round
from seatrial.trial.rig import Rig
from seatrial.trial.station import Station
from seatrial.trial.watch import Tripped, Watch

_ECC = "accelerators.ecc_uncorrected"
_BEAT, _MISSED_BEAT = 0.5, 2.0


def run(rig: Rig, gate: SoakGate) -> None:
    context, arm = rig.context, rig.context.plan.soak_arm(gate)
    rig.switch(arm, serve=True)
    watch, gaps = Watch(rig, kernel=True), list[float]()
    disruptions = Disruptions(rig, watch, gate)
    ecc_errors = {node: it.get(_ECC, 0) for node, it in _gauges(rig).items()}
    began = _clock()
    with _heartbeat() as missed:
        for cycle in count():
            turn = Turn(gate.name, arm, cycle)
            disruptions.attend(turn, _clock() - began)
            runs = [run for name in gate.workloads for run in Round(rig, watch, turn, name).run()]
            readings = _gauges(rig)
            context.rundir.record(Gauged(turn, over_nodes(readings)))
            if hit := [node for node, it in readings.items() if it.get(_ECC, 0) > ecc_errors[node]]:
                detail = f"{on(hit)}An accelerator had an uncorrectable ECC error."
                watch.record(Fault(turn, "ecc", detail))
                raise Tripped
            seconds = missed.catch_up() - began
            while not missed.gaps.empty():
                gaps.append(missed.gaps.get())
                context.rundir.record(Gap(turn, gaps[-1]))
            spoilt = max(gaps, default=0) > gate.max_gap or _spoilt(rig, gate, runs)
            if spoilt or (seconds - sum(gaps) >= gate.duration and not disruptions.under_way):
                context.rundir.record(Soaked(turn, seconds, watch.kernel_log_read))
                return


def _gauges(rig: Rig) -> dict[str, dict[str, float]]:
    return rig.engine.hosts.ask_each(_read_gauges, rig.engine.pids())


def _read_gauges(_: Station, pids: list[int] | None) -> dict[str, float]:
    return gauges.read(pids)


def _spoilt(rig: Rig, gate: SoakGate, runs: list[Run]) -> bool:
    """Looks at one cycle alone, so that the cost does not grow with the soak."""
    context = rig.context
    evidence = Evidence(
        context.plan, context.environment, list(runs), rundir.Tables(context.rundir.path)
    )
    series, first = Series(evidence, context.plan, gate.name), runs[0].turn
    checks = list(series.checks())
    if first.round == 0:
        metering.catch_up(context)
        evidence.telemetry = context.evidence().telemetry
        checks += [
            *series.kv_checks(),
            *gates.sheet_for(context.plan, gate).unread(series, first.arm),
        ]
    return not all(check.holds for check in checks)


def _clock() -> float:
    """Unlike the monotonic clock, this one runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class _Pulse:
    def __init__(self) -> None:
        self.gaps: SimpleQueue[float] = SimpleQueue()
        self._last, self._lock = _clock(), threading.Lock()

    def catch_up(self) -> float:
        with self._lock:
            earlier, self._last = self._last, _clock()
            if self._last - earlier > _MISSED_BEAT:
                self.gaps.put(self._last - earlier)
            return self._last


@contextmanager
def _heartbeat() -> Iterator[_Pulse]:
    """A thread that does nothing but wake, so that a late beat means the process did not run."""
    pulse, done = _Pulse(), threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT):
            pulse.catch_up()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield pulse
    finally:
        done.set()
