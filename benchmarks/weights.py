"""Loads and saves against the fastest setting of each peer: interleaved, cold, checksums on."""

import argparse
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import _weights_peers as peers
import numpy as np
import torch
import xxhash

from seatrial import weights
from seatrial.measure import cold, devices
from seatrial.weights import staging

CAPPED_DISKS = Path(__file__).parents[1] / "tests/support/capped-disks"
CAP = 200e6
OURS = "seatrial"


def noise(size):
    words = np.random.PCG64().random_raw((max(1, int(size) // 2048), 256))
    return torch.from_numpy(words.view(np.int16)).view(torch.bfloat16).clone()


def model(size, count):
    return {f"layers.{n}.weight": noise(size / count) for n in range(count)}


def size_of(tensors):
    return sum(tensor.nbytes for tensor in tensors.values())


def digests(tensors):
    return {k: xxhash.xxh3_64_digest(v.view(torch.uint8).numpy()) for k, v in tensors.items()}


def publish(tensors, folder):
    """In a few large files, as models are shipped, and with checksums for us to verify."""
    with patch.object(staging, "SMALLEST_SHARD", size_of(tensors) // 4 + 1):
        weights.save(tensors, folder).result()
    return digests(tensors)


def turns(contenders, rounds):
    """Each round starts with another contender. Round 0 warms up, and is not counted."""
    names = list(contenders)
    for round_ in range(rounds + 1):
        for n in range(len(names)):
            yield round_, names[(n + round_) % len(names)]


def cold_load(load, source, expected, folders):
    backing = {str(folder): devices.backing(folder) for folder in folders}
    for folder in folders:
        cold.evict(folder)
    gc.collect()
    before, began = devices.counters(backing, None), time.perf_counter()
    tensors = load(source)
    seconds = time.perf_counter() - began
    read = sum(devices.since(before, devices.counters(backing, None)).by_device.values())
    if read < 0.99 * size_of(tensors):
        sys.exit(f"Only {read:,} bytes were physically read. Use a --folder on a block device.")
    if digests(tensors) != expected:
        sys.exit(f"{load} gave the wrong tensors.")
    return seconds


def row(case, ours, peer, theirs, target):
    met = "met" if theirs / ours >= target else "missed"
    times = f"{ours:.3f} s | {peer} | {theirs:.3f} s"
    print(f"| {case} | {times} | {theirs / ours:.2f}× | {target:g}×, {met} |", flush=True)


def against_best(case, ours, times, among, target):
    best = min(among, key=lambda name: median(times[name]))
    row(case, median(ours), best, median(times[best]), target)


def log(case, times):
    for name, runs in times.items():
        print(f"{case}: {name}: {' '.join(f'{it:.3f}' for it in runs)}", file=sys.stderr)


def loads(folder, size, count, rounds):
    expected = publish(model(size, count), source := folder / "model")
    loaders, times = {OURS: weights.load, **peers.RUNAI, **peers.SAFETENSORS}, defaultdict(list)
    for round_, name in turns(loaders, rounds):
        seconds = cold_load(loaders[name], source, expected, [source])
        times[name] += [seconds] if round_ else []
    log(case := f"Load {size / 1e9:g} GB in {count:,} tensors", times)
    against_best(case, times[OURS], times, peers.RUNAI, 1)
    for name in peers.SAFETENSORS:
        against_best(case, times[OURS], times, [name], 2)
    shutil.rmtree(source)


def capped_loads(folder, size, rounds):
    """Runs under `capped-disks`. The copy is on the ordinary disk, and is read cold too."""
    tensors, source, cache = model(size, 64), Path(os.environ["DISK1"], "model"), folder / "cache"
    expected, times = publish(tensors, source), defaultdict(list)
    for _ in range(rounds):
        cache.mkdir()
        for name in ("first", "second"):
            load = partial(weights.load, cache=cache)
            times[name].append(cold_load(load, source, expected, [source, cache]))
        shutil.rmtree(cache)
    log(case := f"Load {size / 1e9:g} GB from a 200 MB/s mount", times)
    first, second = median(times["first"]), median(times["second"])
    row(f"{case}, first", first, "the cap", size_of(tensors) / CAP, 0.9)
    row(f"{case}, second", second, "the first load", first, 5)


def saves(folder, size, rounds):
    """The state is 200 weights with an adapter after each. Adapters are 2% of its bytes."""
    state = {}
    for name, weight in model(0.98 * size, 200).items():
        state |= {name: weight, f"{name}.adapter": noise(0.02 * size / 200)}
    changes = {
        "2% changed, in adapters": list(state)[1::2],
        "2% changed, in every 50th weight": list(state)[::100],
    }

    def ours(base, state, path):
        saving = weights.save(state, path, base=base)
        free = time.perf_counter()
        saving.result()
        return free

    base, path, others = folder / "base", folder / "saved", peers.savers(state)
    savers = {OURS: partial(ours, None), **others, **dict.fromkeys(changes, partial(ours, base))}
    weights.save(state, base).result()
    times, stalls = defaultdict(list), defaultdict(list)
    for round_, name in turns(savers, rounds):
        current = state | {key: noise(state[key].nbytes) for key in changes.get(name, [])}
        gc.collect()
        os.sync()
        began = time.perf_counter()
        free = savers[name](current, path)
        if round_:
            times[name].append(time.perf_counter() - began)
            stalls[name].append(free - began)
        elif name not in others and digests(weights.load(path)) != digests(current):
            sys.exit(f"{name} saved the wrong tensors.")
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    log(case := f"Durable save of {size / 1e9:g} GB", times)
    log("Stall", stalls)
    against_best(case, times[OURS], times, others, 1.3)
    against_best(f"{case}, stall", stalls[OURS], stalls, others, 1)
    for name in changes:
        against_best(f"{case}, {name}", times[name], times, others, 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"))
    parser.add_argument("--gigabytes", type=float, default=1.5)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["load", "capped", "save"])
    given = parser.parse_args()
    size, capped_rounds = given.gigabytes * 1e9, min(3, given.rounds)
    warnings.filterwarnings("ignore", "torch.distributed is")
    with tempfile.TemporaryDirectory(prefix="seatrial-bench-", dir=given.folder) as name:
        folder = Path(name)
        if given.only == "capped" and "DISK1" in os.environ:
            return capped_loads(folder, size, capped_rounds)
        print("| Case | Seatrial | Against | Its time | Speed-up | Target |")
        print("| --- " * 6 + "|", flush=True)
        if given.only in (None, "load"):
            for count in (16, 10_000):
                loads(folder, size, count, given.rounds)
        if given.only in (None, "capped"):
            if os.geteuid():
                print("The capped mount needs root, and was left out.", file=sys.stderr)
            else:
                again = [sys.executable, *sys.argv, "--only", "capped"]
                room = {"DISK_GB": str(int(given.gigabytes * 1.1) + 2)}
                command = [CAPPED_DISKS, f"{CAP / 1e6:.0f}", "--", *again]
                subprocess.run(command, env=os.environ | room, check=True)
        if given.only in (None, "save"):
            saves(folder, size, given.rounds)
    return None


if __name__ == "__main__":
    main()
