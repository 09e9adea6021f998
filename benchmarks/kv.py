"""The KV store against vLLM's `fs` tier and LMCache's native one: tuned, interleaved, cold.

A peer runs if its variable names a Python that has it: SEATRIAL_VLLM_PYTHON,
SEATRIAL_LMCACHE_PYTHON. Restores need root, and the Mooncake trace under SEATRIAL_SAMPLES.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

import _kv_reopen
import numpy as np
from _kv_contenders import OURS, log, started, turns

from seatrial.measure import cold, traces
from seatrial.plan.workloads import Trace

CAPPED_DISKS = Path(__file__).parents[1] / "tests/support/capped-disks"
TRACE = "traces/mooncake_conversation_trace.jsonl.gz"
CAPS, RESTORES, DRAWS = (300e6, 200e6), 16, 20
KIB, MIB = 1 << 10, 1 << 20
CHAIN = 16 * MIB
WAYS = ("put", "durable put", 1.5), ("get_into", "`get_into`", 1.1), ("get", "`get`", 1.1)


def row(case, ours, against, theirs, ratio, target=None, met=None):
    judged = f"{target}, {'met' if met else 'missed'}" if target else "none"
    print(f"| {case} | {ours} | {against} | {theirs} | {ratio} | {judged} |", flush=True)


def compare(case, ours, peers, target=None, show="{:.3f} s".format, digits=2):
    """Against the better peer, by the median of the rounds' ratios. Less is better."""
    for name, runs in ({OURS: ours} | peers).items():
        log(f"{case}: {name}: {' '.join(f'{it:.3f}' for it in runs)}")
    ratios = {name: median(np.divide(runs, ours)) for name, runs in peers.items()}
    if not ratios:
        return row(case, show(median(ours)), "no peer", "", "")
    best = min(ratios, key=ratios.get)
    shown = show(median(ours)), best, show(median(peers[best])), f"{ratios[best]:.{digits}f}×"
    return row(case, *shown, target and f"{target:.3g}×", target and ratios[best] >= target)


def draws(blocks):
    """The trace's proportions, scaled so that every draw has the same bytes."""
    trace = Trace(kind="trace", file=str(Path(os.environ["SEATRIAL_SAMPLES"], TRACE)))
    tokens = [it.input_tokens for it in traces.read(trace)]
    for seed in range(DRAWS):
        drawn = np.cumsum([0, *random.Random(seed).sample(tokens, RESTORES)])
        yield (1 + np.diff(np.round(drawn / drawn[-1] * (blocks - RESTORES)))).astype(int).tolist()


def restores(_, given):
    """Runs under `capped-disks`."""
    disks, size = [Path(os.environ[name]) for name in ("DISK1", "DISK2")], 512 * KIB
    blocks = given.bytes // size // RESTORES * RESTORES
    real, equal = list(draws(blocks)), [[blocks // RESTORES] * RESTORES] * 3
    for disk in disks:
        (disk / "drain").write_bytes(os.urandom(64 * MIB))
    os.sync()

    def wake(contender, lengths, draw, count):
        # The kernel grants its cap a tenth of a second ahead, which would flatter short waits.
        # Using up a random part of a grant first leaves waits right on average.
        seconds = 0.1 * (1 + random.Random(draw).random())
        drains = [
            (disk / "drain", int(cap * seconds)) for disk, cap in zip(disks, CAPS, strict=True)
        ]
        return contender("move", "get", 0, lengths, drains[:count])["waits"]

    def mount(contender, count, threads):
        contender.open(
            [disk / f"{contender.name} {count}" for disk in disks[:count]], size, threads
        )

    def cost(contender, threads, chosen=real[:3]):
        mount(contender, 1, threads)
        halves = [[-(-length // 2) for length in lengths] for lengths in chosen]
        return sum(median(wake(contender, it, draw, 1)) for draw, it in enumerate(halves))

    def race(contenders, count, chosen):
        middle, last = defaultdict(list), defaultdict(list)
        for draw, lengths in enumerate(chosen):
            for contender in turns(contenders, draw):
                waits = wake(contender, lengths, draw, count)
                middle[contender.name].append(median(waits))
                last[contender.name].append(max(waits))
        return middle.pop(OURS), middle, last.pop(OURS), last

    with started(given.bytes) as contenders:
        tuned = {}
        for contender in contenders:
            for count in 2, 1:
                mount(contender, count, contender.threads[0])
                contender("move", "put", 0, equal[0])
            tuned[contender] = contender.tune("Restores", cost)
            mount(contender, 1, tuned[contender])
        ours, on_one, our_last, last = race(contenders, 1, real)
        case = f"{RESTORES} restores, {blocks * size / 1e6:.0f} MB"
        compare(f"{case}: median wait", ours, on_one, 2.5)
        compare(f"{case}: the last", our_last, last, 1 / 1.05)
        ideal = [median(np.cumsum(sorted(it))) * size / CAPS[0] for it in real]
        compare(f"{case}: median wait of a perfect scheduler, computed", ideal, on_one)
        for contender in contenders:  # Here fewer threads win: they serve in order of arrival.
            mount(contender, 1, contender.tune("Equal lengths", partial(cost, chosen=equal[:1])))
        compare(f"{case}, equal lengths: median wait", *race(contenders, 1, equal)[:2])
        for contender in contenders:
            mount(contender, 2, tuned[contender])
        ours, on_both, our_last, _ = race(contenders, 2, real)
    share = (speed := blocks * size / median(our_last)) / sum(CAPS)
    shown = f"{speed / 1e6:.0f} MB/s", "both caps", f"{sum(CAPS) / 1e6:.0f} MB/s", f"{share:.0%}"
    row("Two disks: bandwidth", *shown, "90%", share >= 0.9)
    compare("Two disks: median wait, peers on one", ours, on_one, 4)
    compare("Two disks: median wait, peers on both", ours, on_both)


def bandwidth(folder, given):
    lengths = {
        size: [CHAIN // size] * (given.bytes // CHAIN) for size in (64 * KIB, 2 * MIB, CHAIN)
    }
    gigabytes = given.bytes // CHAIN * CHAIN / 1e9

    def once(contender, size, put_threads, get_threads):
        contender.open([place := folder / contender.name], size, put_threads)
        put = contender("move", "put", 0, lengths[size])
        contender.open([place], size, get_threads)
        found = {"put": put}
        for way in "get", "get_into":  # The peers always read straight into the caller's memory.
            call = way if contender.name == OURS else "get"
            gets = [contender("move", call, 0, lengths[size]) for _ in range(3)]
            found[way] = sorted(gets, key=lambda it: it["seconds"])[1]
        contender("close")
        shutil.rmtree(place)
        os.sync()
        return found

    with started(given.bytes) as contenders:
        for size in lengths:
            case, small = (
                f"{size // KIB} KiB blocks" if size < MIB else f"{size // MIB} MiB blocks",
                size < MIB,
            )
            tuned, seconds, cpu = {}, defaultdict(dict), defaultdict(dict)
            for contender in contenders:  # This warms up ours too.
                tried = {it: once(contender, size, it, it) for it in contender.threads}
                tuned[contender] = [
                    contender.tune(
                        f"{case}, {way}",
                        lambda _, it, way=way, tried=tried: tried[it][way]["seconds"],
                    )
                    for way in ("put", "get")
                ]
            for round_ in range(given.rounds):
                for contender in turns(contenders, round_):
                    for way, took in once(contender, size, *tuned[contender]).items():
                        seconds[way].setdefault(contender.name, []).append(took["seconds"])
                        cpu[way].setdefault(contender.name, []).append(took["cpu"] / gigabytes)
            for way, name, target in WAYS:
                ours, target = seconds[way].pop(OURS), target if small else 0.95
                compare(
                    f"{case}: {name}",
                    ours,
                    seconds[way],
                    target,
                    lambda it: f"{gigabytes / it:.2f} GB/s",
                )
                if small:
                    compare(
                        f"{case}: CPU of {name}",
                        cpu[way].pop(OURS),
                        cpu[way],
                        2,
                        "{:.2f} s/GB".format,
                    )


def backlog(folder, given):
    size, chains = 2 * MIB, 8
    with started(given.bytes) as contenders:
        for contender in contenders:
            contender.open([place := folder / contender.name], size, contender.threads[0])
            contender("move", "put", 0, [CHAIN // size] * chains)
            waits, speeds = defaultdict(list), []
            for round_ in range(1, 4):
                for writes_from in 0, round_ * 10**6:
                    found = contender("gets_beside_writes", CHAIN // size, chains, writes_from, 40)
                    waits[bool(writes_from)] += found["waits"]
                speeds.append(found["write_speed"])
            idle, busy = (np.percentile(waits[it], 95) for it in (False, True))
            case = f"16 MiB get beside {median(speeds) / 1e9:.2f} GB/s of queued writes: p95"
            shown = (
                f"{busy * 1e3:.1f} ms",
                "itself, idle",
                f"{idle * 1e3:.1f} ms",
                f"{busy / idle:.2f}×",
            )
            if contender.name == OURS:
                row(case, *shown, "at most 2×", busy <= 2 * idle)
            else:
                row(f"{contender.name}: {case}", "", "itself, idle", *shown[2:])
            contender("close")
            shutil.rmtree(place)


def churn(folder, given):
    """A store that has been filled five times over, against one just filled and an empty one."""
    size, fill = 64 * KIB, 3  # Rounds' worth that the budget holds.
    lengths = [CHAIN // size] * (given.bytes // CHAIN)

    def prepare(contender, name, rounds):
        contender("close")
        shutil.rmtree(folder / name, ignore_errors=True)
        contender("open", [folder / name], size, {"budget": fill * given.bytes})
        for round_ in range(rounds):
            contender("move", "put", round_ * sum(lengths), lengths)

    with started(given.bytes, [OURS] * 3) as (old, full, empty):
        prepare(old, "old", 5 * fill)
        seconds = defaultdict(list)
        for round_ in range(given.rounds):
            prepare(full, "full", fill)
            prepare(empty, "empty", 0)
            for contender in turns([old, full, empty], round_):
                time.sleep(1.1)  # For a second after a read, a store holds its writes back.
                for way in "put", "get", "get", "get":
                    took = contender("move", way, (5 * fill + round_) * sum(lengths), lengths)
                    seconds[way, contender].append(took["seconds"])
    for way in "put", "get":
        for name, other in ("one just filled", full), ("an empty one", empty):
            peers = {name: seconds[way, other]}
            compare(f"Filled five times over: {way}", seconds[way, old], peers, 0.9)


def reopen(folder, _):
    _kv_reopen.build(place := folder / "many", 10**7)
    cold.evict(place)
    done = subprocess.run(
        [sys.executable, _kv_reopen.__file__, place], check=True, stdout=subprocess.PIPE
    )
    blocks, seconds, held, peak = json.loads(done.stdout)
    case = f"{blocks:,} blocks, over sparse data files"
    row(f"{case}: cold reopen", f"{seconds:.1f} s", "", "", "", "under 10 s", seconds < 10)
    row(
        f"{case}: RAM a block",
        f"{held:.0f} B, {peak:.0f} B at peak",
        "",
        "",
        "",
        "under 100 B",
        peak < 100,
    )


CASES = {case.__name__: case for case in (restores, bandwidth, backlog, churn, reopen)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"))
    parser.add_argument("--mebibytes", type=int, default=512, help="moved in one round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=CASES)
    given = parser.parse_args()
    given.bytes = given.mebibytes * MIB
    if given.only == "restores" and "DISK2" in os.environ:
        return restores(None, given)
    print("| Case | Seatrial | Against | Its figure | Ratio | Target |")
    print("| --- " * 6 + "|", flush=True)
    for name in [given.only] if given.only else CASES:
        if name != "restores":
            with tempfile.TemporaryDirectory(prefix="seatrial-bench-", dir=given.folder) as folder:
                CASES[name](Path(folder), given)
        elif os.geteuid() or "SEATRIAL_SAMPLES" not in os.environ:
            log("Restores need root and SEATRIAL_SAMPLES, and were left out.")
        else:
            caps, again = (
                [f"{cap / 1e6:.0f}" for cap in CAPS],
                [sys.executable, *sys.argv, "--only", name],
            )
            room = {"DISK_GB": str(7 * given.bytes // 2**30 + 1)}
            subprocess.run([CAPPED_DISKS, *caps, "--", *again], env=os.environ | room, check=True)
    return None


if __name__ == "__main__":
    main()
