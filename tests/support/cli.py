"""Drives the real command in a process of its own."""

import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from seatrial.measure.load import endpoint
from support import plans

COMMAND = [sys.executable, "-m", "seatrial"]


def seatrial(*arguments, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    if "--json" in arguments:
        done.json = json.loads(done.stdout)
    return done


def trial(folder, plan, *options):
    done = seatrial("run", plans.write(folder, plan), "--out", folder / "run", "--json", *options)
    assert not processes_in(folder)
    return done


@contextmanager
def running(folder, plan, *options, command=COMMAND):
    """A trial in the background, which heeds every signal whatever the test runner ignores."""

    def heed_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    arguments = [*command, "run", plans.write(folder, plan), "--out", folder / "run", *options]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(arguments, **quiet, preexec_fn=heed_signals) as process:
        try:
            yield process
            process.wait(120)
        finally:
            process.kill()


def verdict(folder):
    return json.loads((folder / "run/verdict.json").read_text())


def has_run(folder, number):
    return (folder / f"run/requests/{number:06}.parquet").exists


def with_peak_memory(*arguments):
    """What the command printed, and its peak. `ru_maxrss` would include the test runner's."""
    peak = 0
    with tempfile.TemporaryFile("w+") as out:
        process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)], stdout=out, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            if found := re.search(
                r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                peak = int(found[1]) * 1024
            time.sleep(0.02)
        out.seek(0)
        return out.read(), peak


def hooks(folder):
    log = folder / "hooks.log"
    return log.read_text().split() if log.exists() else []


def journal(folder, kind):
    path = folder / "run/journal.jsonl"
    records = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [record for record in records if record["type"] == kind]


def processes_in(folder):
    """Hooks and engines run in the plan's folder, so this finds any that were left behind."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder):
                found.append(process)
    return found


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@contextmanager
def serving(*arguments, **options):
    where = endpoint.Endpoint("127.0.0.1", endpoint.free_port())
    server = subprocess.Popen(
        [*COMMAND, *map(str, arguments), "--port", str(where.port)], **options
    )
    try:
        wait_for(lambda: server.poll() is not None or endpoint.is_up(where), 120)
        assert server.poll() is None
        yield str(where), server
    finally:
        server.terminate()
        server.wait()
