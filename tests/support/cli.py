"""Drives the real command in a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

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


def hooks(folder):
    log = folder / "hooks.log"
    return log.read_text().split() if log.exists() else []


def journal(folder, kind):
    records = map(json.loads, (folder / "run/journal.jsonl").read_text().splitlines())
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
