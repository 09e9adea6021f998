"""The whole hit-rate curve from `seatrial size`, against 16 points from libcachesim.

Each side is one process on one thread, timed from its start to its exit, with its file in the
page cache. Seatrial reads JSON lines. libcachesim is given its own binary format, ready made.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec
import numpy as np

BLOCK, POINTS, TARGET = 512, 16, 5
ORACLE_GENERAL = np.dtype([("time", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next", "<i8")])


def conversations(references):
    """Like Mooncake's: one shared block, about 24 a request, and a third of them reused."""
    draw, recent, fresh = np.random.default_rng(0), [[0]], 1
    while references > 0:
        back = min(len(recent), 1 + int(draw.lognormal(7, 2)))
        known = recent[-back] if draw.random() < 0.38 else [0]
        new = 1 + int(draw.lognormal(2.1, 1))
        ids = [*known, *range(fresh, fresh + new)][:references]
        recent.append(ids)
        fresh, references = fresh + new, references - len(ids)
        yield ids


def write(folder, references):
    touched = []
    with (folder / "trace.jsonl").open("wb") as file:
        for number, ids in enumerate(conversations(references)):
            row = {"timestamp": 300 * number, "input_length": BLOCK * len(ids)}
            file.write(msgspec.json.encode(row | {"output_length": 300, "hash_ids": ids}) + b"\n")
            touched += reversed(ids)
    records = np.zeros(len(touched), ORACLE_GENERAL)
    records["id"], records["size"], records["next"] = touched, 1, -1
    records.tofile(folder / "trace.bin")


def timed(*command):
    """What it printed, and its wall-clock and CPU seconds."""
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    out = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return out, (time.perf_counter() - began, cpu)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    if not (python := os.environ.get("SEATRIAL_LIBCACHESIM_PYTHON")):
        print("SEATRIAL_LIBCACHESIM_PYTHON is not set, so size was left out.", file=sys.stderr)
        return
    peer, ours, theirs = Path(__file__).with_name("_libcachesim.py"), [], []
    with tempfile.TemporaryDirectory(prefix="seatrial-bench-", dir="/var/tmp") as name:
        write(folder := Path(name), given.references)
        size = ["size", "--model", "example-8b", "--trace", folder / "trace.jsonl", "--json"]
        for _ in range(given.rounds):
            out, seconds = timed(sys.executable, "-m", "seatrial", *size)
            ours.append(seconds)
            curve = [it for it in json.loads(out)["curve"] if it["tier.tokens"] >= 1000 * BLOCK]
            points = [curve[n] for n in np.linspace(0, len(curve) - 1, POINTS).astype(int)]
            sizes = [str(it["tier.tokens"] // BLOCK) for it in points]
            out, seconds = timed(python, peer, folder / "trace.bin", *sizes)
            theirs.append(seconds)
            rates = map(float, out.split())
            gap = max(
                abs(it["tier.hit_rate"] - rate) for it, rate in zip(points, rates, strict=True)
            )
            # Its requests can evict their own first blocks before they reach them, and ours cannot.
            assert gap < 0.005, f"The curves differ by {gap}."
    print("| Case | Seatrial | Against | Its time | Speed-up | Target |")
    print("| --- " * 6 + "|")
    for clock, label in enumerate(["wall clock", "CPU"]):
        mine, other = (median(it[clock] for it in runs) for runs in (ours, theirs))
        print(
            f"| Hit rates, {given.references:,} references, {label} | {mine:.2f} s "
            f"| libcachesim, {POINTS} sizes | {other:.2f} s | {other / mine:.1f}× | {TARGET}× |"
        )
    print(f"\nThe hit rates differ by at most {100 * gap:.3f} percentage points.")


if __name__ == "__main__":
    main()
