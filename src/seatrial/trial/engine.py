"""Starts, resets and stops the engine under test."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.evidence.records import Step
from seatrial.measure.load import endpoint
from seatrial.measure.load.endpoint import Endpoint, is_listening
from seatrial.nodes import Command, Outcome, last_lines
from seatrial.nodes.fleet import on
from seatrial.plan import schema
from seatrial.plan.values import is_loopback
from seatrial.plan.workloads import Access
from seatrial.trial.context import Context
from seatrial.trial.hooks import Debt
from seatrial.trial.station import Station
from seatrial.trial.undo import Undo
from seatrial.units import Unit, show

_BUILT_IN_RESET = "/reset_prefix_cache"  # vLLM's, and ours.
_STOP_GRACE = 30


class Engine:
    """One on each of its nodes, all started and stopped together."""

    def __init__(self, context: Context, settings: schema.Engine) -> None:
        self._context, self.settings = context, settings
        self.hosts = context.nodes(settings.nodes)
        self.senders = context.nodes(context.plan.senders)
        self.askers = self.senders if settings.on_each_node else self.senders.first
        """Between them they reach every instance once."""
        self.endpoints = [
            each if each.port else replace(each, port=self.hosts.one(endpoint.free_port))
            for each in (Endpoint.of(url, settings, context.folder) for url in settings.url)
        ]
        self.env = {"SEATRIAL_PORT": str(self.endpoints[0].port)}
        self._started = False
        self._arm, self._arm_env = context.plan.baseline, self.env
        self._owed: Debt | None = None
        self._recent_output: dict[str, str] = {}
        self._listeners: dict[str, set[str]] = {}

    def start(self, arm: str) -> None:
        """Returns when every endpoint answers. A server that is not ours is only waited for."""
        context, self._arm, self._recent_output = self._context, arm, {}
        self._arm_env = context.env(arm) | self.env
        if line := self.settings.start:
            context.progress(f'  starting the engine on "{arm}"')
            self._await_free_ports()
            context.rundir.record(Step("start", arm, line))
            if self.settings.stop:
                stop = Undo("the engine", self.settings.stop, None, self._arm_env)
                self._owed = context.hooks.owe(self.hosts, stop)
            self._started = True
            self.hosts.ask(_start, Command(line, context.folder, self._arm_env))
        deadline = time.monotonic() + self.settings.ready_timeout
        while down := self._down(5):
            for node, cause in self._ended().items():
                lead = f'{on([node])}The engine would not start on arm "{arm}"'
                raise BadInput(f"{lead}: {cause}{self._tail(node)}")
            if time.monotonic() > deadline:
                raise BadInput(
                    f'{on(down)}The engine did not answer at {self._addresses()} on arm "{arm}" '
                    f"within {show(self.settings.ready_timeout, Unit.SECONDS)}. "
                    f'Check "engine.url", or raise "engine.ready_timeout".{self._tail(down[0])}'
                )
            time.sleep(0.05)
        self.note_listeners()

    def _down(self, timeout: float) -> list[str]:
        return [
            node for node, up in self.askers.call(_up, self.endpoints, timeout).items() if not up
        ]

    def note_listeners(self) -> list[str]:
        """The nodes where an endpoint's socket has gone since last time, as in a restart."""
        earlier, self._listeners = self._listeners, self.askers.call(_listeners, self.endpoints)
        return [node for node, old in earlier.items() if old - self._listeners[node]]

    def _await_free_ports(self) -> None:
        """Or the last arm's engine would answer for this one."""
        deadline = time.monotonic() + (_STOP_GRACE if self.settings.stop else 2)
        for each in self.endpoints:
            while busy := [n for n, it in self.askers.call(is_listening, each).items() if it]:
                if time.monotonic() > deadline:
                    raise BadInput(
                        f"{on(busy)}Something still listens at {each}, so the engine cannot start. "
                        'If "engine.start" leaves it running in the background, give "engine.stop".'
                    )
                time.sleep(0.1)

    def stop(self) -> None:
        if not self._started:
            return
        self._started = False
        try:
            self.hosts.attempt(_pids)  # While they still have parents, so that none is missed.
            if self._owed:
                self._context.hooks.undo(self._owed)
        finally:
            ended = {
                n: it for n, it in self.hosts.attempt(_stop).items() if isinstance(it, Outcome)
            }
            self._keep({node: outcome.output for node, outcome in ended.items()})
            status = next((outcome.status for outcome in ended.values()), None)
            self._context.rundir.note(Step("stopped", self._arm, "", status))

    def reset(self) -> bool:
        """Empties the device's and the RAM's caches. False if there is no way to."""
        line, context, askers = self.settings.reset, self._context, self.askers
        target = _BUILT_IN_RESET if line is None else line.removeprefix("POST ").strip()
        if address := re.fullmatch(r"(https?://[^/\s]+)(/\S*)", target):
            where = Endpoint.of(address[1], Access(ca_file=self.settings.ca_file), context.folder)
            calls = [(where, address[2])]
            askers = self.hosts if is_loopback(target) else askers.first
        elif line is None or line.startswith("POST "):
            calls = [(each, target) for each in self.endpoints]
        else:
            context.hooks.run(self.hosts, "reset", line, self._arm_env)
            return True
        timeout = context.plan.hook_timeout
        return all(
            all(askers.call(endpoint.reset, *call, timeout, optional=line is None).values())
            for call in calls
        )

    def pids(self) -> dict[str, list[int] | None]:
        """None where the engine runs under another's care, such as Docker's or systemd's."""
        if self._started and not self.settings.stop:
            return dict(self.hosts.ask(_pids))
        return dict.fromkeys(self.hosts.names)

    def has_exited(self) -> bool:
        """Quick enough to ask while load is running."""
        return any(self.hosts.ask(_status).values())

    def exit(self) -> str | None:
        """How the engine ended, if it has."""
        self._drain()
        causes = self._ended()
        if not causes and (down := self._down(60)):
            silent = f"it no longer answers at {self._addresses()}."
            causes = self._ended() or dict.fromkeys(down, silent)
        causes = causes or dict.fromkeys(self.note_listeners(), "something else restarted it.")
        for node, cause in causes.items():
            return f'{on(causes)}The engine died on arm "{self._arm}": {cause}{self._tail(node, 5)}'
        return None

    def _ended(self) -> dict[str, str]:
        found = self.hosts.ask(_status)
        if 0 in found.values():  # Where something lives on, the command was only a launcher.
            pids = self.pids()
            found = {node: it for node, it in found.items() if it != 0 or pids[node] == []}
        return {n: f"it exited with status {it}." for n, it in found.items() if it is not None}

    def _tail(self, node: str, lines: int = 15) -> str:
        self._drain()
        output = self._context.rundir.redactor.text(self._recent_output.get(node, ""))
        return f" Its last lines:{tail}" if (tail := last_lines(output, lines)) else ""

    def _drain(self) -> None:
        self._keep(self.hosts.ask(_output))

    def _keep(self, outputs: dict[str, str]) -> None:
        for node, output in outputs.items():
            self._recent_output[node] = (self._recent_output.get(node, "") + output)[-20_000:]
            if output:
                with suppress(OSError):
                    self._context.rundir.append_text(str(Path("logs", node, "engine.log")), output)

    def _addresses(self) -> str:
        return ", ".join(map(str, self.endpoints))


def _start(station: Station, command: Command) -> None:
    station.engine = station.start(command)


def _stop(station: Station) -> Outcome | None:
    service, station.engine = station.engine, None
    if not service:
        return None
    output = service.stop(_STOP_GRACE)
    return Outcome(service.status(), station.redact(output))


def _status(station: Station) -> int | None:
    return station.engine.status() if station.engine else None


def _pids(station: Station) -> list[int]:
    return station.engine.pids() if station.engine else []


def _output(station: Station) -> str:
    return station.redact(station.engine.output()) if station.engine else ""


def _up(endpoints: list[Endpoint], timeout: float) -> bool:
    return all(endpoint.is_up(each, timeout) for each in endpoints)


def _listeners(endpoints: list[Endpoint]) -> set[str]:
    return set().union(*map(endpoint.listeners, endpoints))
