"""Starts, resets and stops the engine under test."""

import re
import time
from contextlib import suppress
from dataclasses import replace

import msgspec

from seatrial.errors import BadInput
from seatrial.evidence.records import Step
from seatrial.measure.load import endpoint
from seatrial.measure.load.endpoint import Endpoint
from seatrial.nodes import Command, Service, last_lines
from seatrial.plan import schema
from seatrial.plan.workloads import Access
from seatrial.trial.context import Context
from seatrial.trial.undo import Undo
from seatrial.units import Unit, show

_BUILT_IN_RESET = "/reset_prefix_cache"  # vLLM's, and ours.
_STOP_GRACE = 30
_RESET_PATIENCE = 60


class Engine:
    def __init__(self, context: Context, settings: schema.Engine) -> None:
        self._context, self._node, self.settings = context, context.node, settings
        self.endpoints = [
            each if each.port else replace(each, port=self._node.call(endpoint.free_port))
            for each in (Endpoint.of(url, settings, context.folder) for url in settings.url)
        ]
        self.env = {"SEATRIAL_PORT": str(self.endpoints[0].port)}
        self._service: Service | None = None
        self._arm, self._arm_env = context.plan.baseline, self.env
        self._owed: Undo | None = None
        self._recent_output = ""
        self._listeners: list[set[str]] = []

    def start(self, arm: str) -> None:
        """Returns when every endpoint answers. A server that is not ours is only waited for."""
        self._arm, self._recent_output = arm, ""
        self._arm_env = self._context.env(arm) | self.env
        if line := self.settings.start:
            self._context.progress(f'  starting the engine on "{arm}"')
            self._await_free_ports()
            self._context.rundir.record(Step("start", arm, line))
            if self.settings.stop:
                stop = Undo("the engine", self.settings.stop, None, self._arm_env)
                self._owed = self._context.owe(stop)
            self._service = self._node.start(Command(line, self._context.folder, self._arm_env))
        deadline = time.monotonic() + self.settings.ready_timeout
        while not all(self._node.call(endpoint.is_up, each) for each in self.endpoints):
            if cause := self._ended():
                raise BadInput(f'The engine would not start on arm "{arm}": {cause}{self._tail()}')
            if time.monotonic() > deadline:
                raise BadInput(
                    f'The engine did not answer at {self._addresses()} on arm "{arm}" within '
                    f"{show(self.settings.ready_timeout, Unit.SECONDS)}. "
                    f'Check "engine.url", or raise "engine.ready_timeout".{self._tail()}'
                )
            time.sleep(0.05)
        self.note_listeners()

    def note_listeners(self) -> bool:
        """Whether any endpoint's socket has gone since last time, as in a restart."""
        earlier = self._listeners
        self._listeners = [self._node.call(endpoint.listeners, each) for each in self.endpoints]
        return any(old - new for old, new in zip(earlier, self._listeners, strict=False))

    def _await_free_ports(self) -> None:
        """Or the last arm's engine would answer for this one."""
        deadline = time.monotonic() + (_STOP_GRACE if self.settings.stop else 2)
        while any(self._node.call(endpoint.is_listening, each) for each in self.endpoints):
            if time.monotonic() > deadline:
                raise BadInput(
                    f"Something still listens at {self._addresses()}, so the engine cannot start. "
                    'If "engine.start" leaves it running in the background, give "engine.stop".'
                )
            time.sleep(0.1)

    def stop(self) -> None:
        if not (service := self._service):
            return
        try:
            service.pids()  # Notes them while they still have parents, so that none is missed.
            if self._owed:
                self._context.hook("stop", self._owed.revert, self._arm_env)
                self._context.ledger.settle(self._owed)
        finally:
            self._keep(service.stop(_STOP_GRACE))
            self._service = None
            self._context.note(Step("stopped", self._arm, "", service.status()))

    def reset(self) -> bool:
        """Empties the device's and the RAM's caches. False if there is no way to."""
        line = self.settings.reset
        target = _BUILT_IN_RESET if line is None else line.removeprefix("POST ").strip()
        if address := re.fullmatch(r"(https?://[^/\s]+)(/\S*)", target):
            where = Endpoint.of(
                address[1], Access(ca_file=self.settings.ca_file), self._context.folder
            )
            calls = [(where, address[2])]
        elif line is None or line.startswith("POST "):
            calls = [(each, target) for each in self.endpoints]
        else:
            self._context.hook("reset", line, self._arm_env)
            return True
        return all(self._post(*call, optional=line is None) for call in calls)

    def _post(self, where: Endpoint, path: str, *, optional: bool) -> bool:
        deadline, timeout = time.monotonic() + _RESET_PATIENCE, self._context.plan.hook_timeout
        while True:
            status, body = self._node.call(endpoint.call, where, "POST", path, timeout)
            if optional and status in (404, 405, 501):
                return False
            if status // 100 == 2 and not _declined(body):
                return True
            if status // 100 != 2 or time.monotonic() > deadline:
                answer = body[:300].decode(errors="replace")
                raise BadInput(f"The reset failed: POST {where}{path} gave {status} {answer}")
            time.sleep(0.2)

    def pids(self) -> list[int] | None:
        """None where the engine runs under another's care, such as Docker's or systemd's."""
        return self._service.pids() if self._service and not self.settings.stop else None

    def has_exited(self) -> bool:
        """Quick enough to ask while load is running."""
        return bool(self._service and self._service.status())

    def exit(self) -> str | None:
        """How the engine ended, if it has."""
        self._drain()
        cause = self._ended()
        if not cause and not all(self._node.call(endpoint.is_up, it, 60) for it in self.endpoints):
            cause = self._ended() or f"it no longer answers at {self._addresses()}."
        if not cause and self.note_listeners():
            cause = "something else restarted it."
        return cause and f'The engine died on arm "{self._arm}": {cause}{self._tail(5)}'

    def _ended(self) -> str | None:
        if not self._service or (status := self._service.status()) is None:
            return None
        if status == 0 and (self.settings.stop or self._service.pids()):
            return None  # The command was only a launcher.
        return f"it exited with status {status}."

    def _tail(self, lines: int = 15) -> str:
        self._drain()
        tail = last_lines(self._context.rundir.redactor.text(self._recent_output), lines)
        return f" Its last lines:{tail}" if tail else ""

    def _drain(self) -> None:
        if self._service:
            self._keep(self._service.output())

    def _keep(self, output: str) -> None:
        self._recent_output = (self._recent_output + output)[-20_000:]
        if output:
            with suppress(OSError):
                self._context.rundir.append_text("logs/engine.log", output)

    def _addresses(self) -> str:
        return ", ".join(map(str, self.endpoints))


def _declined(body: bytes) -> bool:
    """vLLM answers 200 with success false while requests still hold blocks."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(body, type=dict).get("success") is False
    return False
