"""Shell commands on this machine, each with all that it starts."""

import os
import secrets
import signal
import subprocess
import sysconfig
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from seatrial.deadhand import DeadHand
from seatrial.units import Unit, show

_HOOK_OUTPUT_CHARACTERS = 1 << 16
_MARK = "SEATRIAL_GROUP"
# Runs the command once told to, which is once its watchdog is up.
_ON_CUE = 'read -r _ && exec /bin/sh -c "$0" < /dev/null'
_END_THE_GROUP = f"""
marked() {{ grep -lsz "^{_MARK}=$1" /proc/[0-9]*/environ | cut -d/ -f3; }}
kill -TERM "-$0" $(marked "$1")
for _ in 1 2 3 4 5 6 7 8 9 10; do [ -z "$(marked "$1")" ] || sleep 0.2; done
kill -KILL "-$0" $(marked "$1")
"""


@dataclass(frozen=True)
class Command:
    line: str
    folder: Path
    env: dict[str, str]
    """Added to the node's own environment."""


@dataclass(frozen=True)
class Outcome:
    status: int | None
    """None if the command ran out of time and was killed."""
    output: str

    def describe(self, timeout: float) -> str:
        if self.status is None:
            return f"took over {show(timeout, Unit.SECONDS)}.{last_lines(self.output)}"
        return f"exited with {self.status}.{last_lines(self.output)}"


def last_lines(output: str, count: int = 15) -> str:
    return "".join(f"\n  | {line[:300]}" for line in output.strip().splitlines()[-count:])


class Shell:
    def __init__(self) -> None:
        self._held: list[int] = []

    def hold(self, descriptor: int) -> None:
        """If Seatrial is killed, keeps this lock until the commands that it ran have ended."""
        self._held.append(descriptor)

    def run(self, command: Command, timeout: float) -> Outcome:
        """To its end. A daemon that it starts on purpose lives on."""
        service = self.start(command)
        status = None
        try:
            status = service.wait(timeout)
        finally:
            output = service.stop(grace=2) if status is None else service.release()
        return Outcome(status, output[-_HOOK_OUTPUT_CHARACTERS:])

    def start(self, command: Command) -> "Service":
        return Service(command, self._held)


class Service:
    """A command left running."""

    def __init__(self, command: Command, held: list[int]) -> None:
        self._mark = secrets.token_hex(8)
        env = os.environ | command.env | {_MARK: self._mark}
        # Last, so that `seatrial` is found without hiding the user's own `python`.
        env["PATH"] = f"{env.get('PATH', os.defpath)}:{sysconfig.get_path('scripts')}"
        # A file and not a pipe, which would fill and stall the engine while load is being timed.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._log_read = 0
        self._known: set[psutil.Process] = set()
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", _ON_CUE, command.line],
            cwd=command.folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._watchdog = DeadHand(_END_THE_GROUP, [str(self._leader.pid), self._mark], held)
        assert self._leader.stdin is not None
        with self._leader.stdin as cue:
            cue.write(b"\n")

    def status(self) -> int | None:
        """None while it runs."""
        return self._leader.poll()

    def wait(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._leader.wait(timeout)
        return None

    def pids(self) -> list[int]:
        return [process.pid for process in self._members()]

    def _members(self) -> list[psutil.Process]:
        """The session, daemons that left it, their descendants, and any of those seen earlier."""
        found, mark = set(self._known), f"{_MARK}={self._mark}".encode()
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                ours = os.getsid(pid) == self._leader.pid
                if ours or mark in Path(f"/proc/{pid}/environ").read_bytes():
                    found.add(psutil.Process(pid))
        parents = {process.pid for process in found if _alive(process)}
        everyone = list(psutil.process_iter(["ppid"]))
        while born := {it for it in everyone if it.info["ppid"] in parents} - found:
            found |= born
            parents = {process.pid for process in born}
        self._known = set(filter(_alive, found))
        return list(self._known)

    def output(self) -> str:
        """What it has printed since the last call."""
        unread = os.fstat(self._log.fileno()).st_size - self._log_read
        data = os.pread(self._log.fileno(), unread, self._log_read)
        self._log_read += len(data)
        return data.decode(errors="replace")

    def stop(self, grace: float) -> str:
        """Ends every process, by force after `grace` seconds. Returns the rest of the output."""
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
        self._watchdog.let_go()
        with self._log:
            return self.output()


def _alive(process: psutil.Process) -> bool:
    """A zombie whose other threads are still exiting holds its port and its device memory."""
    try:
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False
