"""This machine as a node."""

import os
import signal
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from seatrial.nodes.node import Command, Outcome, P, Service, T

_HOOK_OUTPUT_CHARACTERS = 1 << 16
# Kills the group when its input closes with nothing said, as when Seatrial itself is killed.
_WATCHDOG = 'read -r _ || { kill -TERM "-$0" && sleep 2 && kill -KILL "-$0"; }'


class LocalNode:
    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    def run(self, command: Command, timeout: float) -> Outcome:
        group = _ProcessGroup(command)
        status = None
        try:
            status = group.wait(timeout)
        finally:
            output = group.stop(grace=2) if status is None else group.release()
        return Outcome(status, output[-_HOOK_OUTPUT_CHARACTERS:])

    def start(self, command: Command) -> Service:
        return _ProcessGroup(command)


class _ProcessGroup:
    def __init__(self, command: Command) -> None:
        env = os.environ | command.env
        # Last, so that `seatrial` is found without hiding the user's own `python`.
        env["PATH"] = f"{env.get('PATH', os.defpath)}:{sysconfig.get_path('scripts')}"
        # A file and not a pipe, which would fill and stall the engine while load is being timed.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._log_read = 0
        self._leader = subprocess.Popen(
            command.line,
            shell=True,
            cwd=command.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self._leader.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._known: set[psutil.Process] = set()

    def status(self) -> int | None:
        return self._leader.poll()

    def wait(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._leader.wait(timeout)
        return None

    def pids(self) -> list[int]:
        return [process.pid for process in self._members()]

    def _members(self) -> list[psutil.Process]:
        """The session and its descendants, including any seen earlier that have since left it."""
        found = set(self._known)
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self._leader.pid:
                    process = psutil.Process(pid)
                    found |= {process, *process.children(recursive=True)}
        self._known = set(filter(_alive, found))
        return list(self._known)

    def output(self) -> str:
        unread = os.fstat(self._log.fileno()).st_size - self._log_read
        data = os.pread(self._log.fileno(), unread, self._log_read)
        self._log_read += len(data)
        return data.decode(errors="replace")

    def stop(self, grace: float) -> str:
        for how, patience in (signal.SIGTERM, grace), (signal.SIGKILL, 10):
            deadline, told = time.monotonic() + patience, set[psutil.Process]()
            while (members := self._members()) and time.monotonic() < deadline:
                for process in set(members) - told:
                    with suppress(psutil.Error):
                        process.send_signal(how)
                told.update(members)
                time.sleep(0.02)
        self._leader.poll()
        return self.release()

    def release(self) -> str:
        self._watchdog.communicate(b"\n")
        with self._log:
            return self.output()


def _alive(process: psutil.Process) -> bool:
    """A zombie whose other threads are still exiting holds its port and its device memory."""
    try:
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False
