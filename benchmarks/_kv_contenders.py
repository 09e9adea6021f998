"""Starts each store in a process of its own, and tunes the peers."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

OURS = "Seatrial"
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "LMCACHE_TRACK_USAGE": "false"}
# Each store's Python, its class in _kv_stores, and the thread counts to try.
STORES = {
    OURS: (sys.executable, "Seatrial", [None]),
    "vLLM fs": (
        os.environ.get("SEATRIAL_VLLM_PYTHON"),
        "Vllm",
        [(1, 1), (2, 2), (8, 8), (16, 16), (32, 32)],
    ),
    "LMCache": (
        os.environ.get("SEATRIAL_LMCACHE_PYTHON"),
        "Lmcache",
        [(2, 2), (16, 4), (64, 16), (256, 8)],
    ),
}


def log(text):
    print(text, file=sys.stderr, flush=True)


class Contender:
    def __init__(self, name, process):
        self.name, self.process, self.threads = name, process, STORES[name][2]

    def __call__(self, *call):
        print(json.dumps(call, default=str), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(f"{self.name} stopped.")
        return json.loads(answer)

    def open(self, folders, size, threads):
        settings = dict(zip(("readers", "writers"), threads, strict=True)) if threads else {}
        self("open", folders, size, settings)

    def tune(self, case, cost):
        """The thread counts at which `cost` is least."""
        if len(self.threads) == 1:
            return self.threads[0]
        costs = {threads: cost(self, threads) for threads in self.threads}
        log(f"{case}: tuning {self.name}: {', '.join(f'{k} {v:.3f}' for k, v in costs.items())}")
        return min(costs, key=costs.get)


@contextmanager
def started(memory, names=STORES):
    with ExitStack() as stack:
        found = []
        for name in names:
            python, kind, _ = STORES[name]
            if python:
                command = [python, Path(__file__).with_name("_kv_worker.py"), kind, str(memory)]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                process = subprocess.Popen(command, env=os.environ | QUIET, **pipes)
                found.append(Contender(name, stack.enter_context(process)))
        yield found


def turns(contenders, round_):
    """Each round starts with another."""
    start = round_ % len(contenders)
    return contenders[start:] + contenders[:start]
