"""Undo steps, on disk before the change that each undoes, and their recovery after a kill."""

import fcntl
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from seatrial import durable
from seatrial.deadhand import DeadHand
from seatrial.errors import BadInput, explain
from seatrial.evidence.secrets import is_secret
from seatrial.nodes import Command, Outcome, Shell
from seatrial.trial import state

Run = Callable[[str, str], Outcome]
"""Runs a command, given what it is for and its line."""

NOT_RUN = (126, 127)
"""What a shell exits with when it cannot run the command at all."""

_DYING_SECONDS = 15
_RECOVER = """
for _ in 1 2 3 4 5 6 7 8 9 10; do ! kill -0 "$1" || sleep 0.5; done
"$0" -P -m seatrial recover >> "$2" 2>&1
"""


class Undo(msgspec.Struct):
    what: str
    revert: str
    check: str | None
    env: dict[str, str]


class _Debts(msgspec.Struct):
    plan: str
    digest: str
    folder: str
    timeout: float
    host: str
    pid: int
    born: float
    env: dict[str, str]
    """The trial's own, less secrets, since a revert may rely on it."""
    steps: list[Undo] = []
    format: int = 1


class Ledger:
    """One trial's undo steps. The file holds its commands unmasked, so it is private."""

    def __init__(self, debts: _Debts, path: Path, lock: int) -> None:
        self.debts, self._path, self._lock = debts, path, lock
        self._keeper: DeadHand | None = None

    @classmethod
    def begin(cls, plan: str, digest: str, folder: Path, timeout: float, shell: Shell) -> "Ledger":
        path, me = state.folder("pending") / f"{secrets.token_hex(8)}.json", psutil.Process()
        lock = _open_lock(path)
        fcntl.flock(lock, fcntl.LOCK_EX)
        shell.hold(lock)
        env = {name: value for name, value in os.environ.items() if not is_secret(name)}
        debts = _Debts(
            plan, digest, str(folder), timeout, state.host(), me.pid, me.create_time(), env
        )
        return cls(debts, path, lock)

    def recover_if_killed(self) -> None:
        log = state.folder("pending") / "recover.log"
        self._keeper = DeadHand(_RECOVER, [sys.executable, str(os.getpid()), str(log)])

    def owe(self, step: Undo) -> None:
        self.debts.steps.append(step)
        self._save()

    def settle(self, step: Undo) -> None:
        self.debts.steps.remove(step)
        with suppress(OSError):  # On a full disk it stays listed, and is undone once more.
            self._save()

    def undo(self, step: Undo, run: Run) -> None:
        """The check has the last word: a revert fails with nothing to undo, and can do nothing."""
        outcome = run("revert", step.revert)
        remains = run("check", step.check).status if step.check else None
        if remains == 0 and outcome.status == 0:
            raise BadInput(f'The revert of {step.what} ran, but its "check" still holds.')
        if outcome.status != 0 and not _nothing_to_undo(outcome.status, remains):
            raise BadInput(f"The revert of {step.what} {outcome.describe(self.debts.timeout)}")
        self.settle(step)

    def undo_all(self, run: Callable[[Undo], Run]) -> list[str]:
        """In reverse order. Goes on past a failure, and returns what went wrong."""
        failures = []
        for step in self.debts.steps[::-1]:
            try:
                self.undo(step, run(step))
            except (BadInput, OSError) as error:
                failures.append(still_in_force(step, error))
        return failures

    def forgive(self) -> None:
        self.debts.steps = []
        self._save()

    def close(self) -> None:
        if not self.debts.steps:
            self._path.with_suffix(".lock").unlink(missing_ok=True)
            if self._keeper:
                self._keeper.let_go()
        os.close(self._lock)

    def _save(self) -> None:
        if self.debts.steps:
            durable.replace(self._path, msgspec.json.encode(self.debts), 0o600)
        else:
            self._path.unlink(missing_ok=True)


def still_in_force(step: Undo, error: Exception) -> str:
    return f"{step.what.upper()} IS STILL IN FORCE. {explain(error)}"


def _nothing_to_undo(reverted: int | None, checked: int | None) -> bool:
    return all(status not in (None, 0, *NOT_RUN) for status in (reverted, checked))


def elsewhere() -> list[str]:
    """The other machines on which this user's trials have changes in force."""
    found = filter(None, map(_read, state.folder("pending").glob("*.json")))
    return sorted({debts.host for debts in found} - {state.host()})


def abandoned() -> Iterator[Ledger]:
    """The ledgers of this machine's dead trials, the latest first, each locked while in hand."""
    paths = state.folder("pending").glob("*.json")
    found = [(debts, path) for path in paths if (debts := _read(path))]
    for debts, path in sorted(found, key=lambda pair: -pair[0].born):
        if debts.host != state.host() or _alive(debts):
            continue
        # Its watchdogs hold the lock until the commands that it was running have ended.
        lock, deadline = _open_lock(path), time.monotonic() + _DYING_SECONDS
        while not (locked := _try_lock(lock)) and time.monotonic() < deadline:
            time.sleep(0.05)
        ledger = Ledger(_read(path) or msgspec.structs.replace(debts, steps=[]), path, lock)
        try:
            if not locked:
                raise BadInput(f'The commands of "{debts.plan}" are still ending. Try again.')
            if ledger.debts.steps:
                yield ledger
        finally:
            ledger.close()


def recover(ledger: Ledger, shell: Shell, progress: Callable[[str], None]) -> list[str]:
    folder = Path(ledger.debts.folder)

    def runner(step: Undo) -> Run:
        progress(f'Undoing {step.what} of "{ledger.debts.plan}"')
        env = ledger.debts.env | step.env
        return lambda _, line: shell.run(Command(line, folder, env), ledger.debts.timeout)

    return ledger.undo_all(runner)


def _read(path: Path) -> _Debts | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Debts)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise BadInput(f"{path} is damaged: {error}. Undo what it lists, and delete it.") from None


def _alive(debts: _Debts) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(debts.pid)
        return (
            abs(process.create_time() - debts.born) < 1 and process.status() != psutil.STATUS_ZOMBIE
        )
    return False


def _open_lock(path: Path) -> int:
    return os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
