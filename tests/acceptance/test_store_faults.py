"""Kills, full and hung disks, and real processes, at their full counts."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from support.blocks import SIZE, chain, count, eventually, get, put, stored_bytes
from support.store_model import SharedStores

from seatrial.kv import Store, upkeep

TESTS = Path(__file__).parents[1]
KILLS, BUDGET = 200, 24_000_000
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
PREAMBLE = f"""
import itertools, json, os, pathlib, sys, time
sys.path.insert(0, {str(TESTS)!r})
from seatrial.kv import Store
from support.blocks import *
"""
# Forks a writer for each line in, which spares each the imports. It reports what it has flushed.
WRITERS = """
for line in sys.stdin:
    if not os.fork():
        print(os.getpid(), flush=True)
        store = Store(sys.argv[1], SIZE)
        for n in itertools.count():
            keys = chain(name := f"{line.strip()}.{n}", 40)
            store.put(others := chain(name + "+", 60), filled_buffers(store, others))
            if put(store, keys) == 40 and n % 2:
                store.flush()
                os.write(1, f"{name}\\n".encode())
    os.wait()
    print("dead", flush=True)
"""
RANK = """
with Store(sys.argv[1], SIZE) as store:
    for n in range(int(sys.argv[3])):
        assert put(store, chain(f"{sys.argv[2]}.{n}", 20)) == 20
    print(flush=True)
    sys.stdin.read()
    print(sum(get(store, chain(f"{rank}.{n}", 20)) for rank in range(4) for n in range(int(sys.argv[3]))))
"""
# The kernel holds direct reads back at one byte a second, then lets them land.
STALLED = """
disk, keys = os.environ["DISK1"], chain("a", 64)
device = "{0}:{1}".format(os.major(number := os.stat(disk).st_dev), os.minor(number))
name = next(line for line in open("/proc/self/cgroup") if "capped-" in line).strip().rpartition("/")[2]
def cap(rate):
    if (old := pathlib.Path("/sys/fs/cgroup/blkio", name)).exists():
        (old / "blkio.throttle.read_bps_device").write_text(f"{device} {rate}")
    else:
        pathlib.Path("/sys/fs/cgroup", name, "io.max").write_text(f"{device} rbps={rate}")
with Store(f"{disk}/kv=1GB", 65536, deadline=1) as store:
    put(store, keys), store.flush()
    cap(2)
    try:
        buffers, began = store.buffers(64), time.monotonic()
        found = store.get(keys, buffers).result(30)
        waited, hits = time.monotonic() - began, store.lookup(keys)
    finally:
        cap(10**9)
    eventually(lambda: count(store, f"{disk}/kv", "read_bytes") >= 64 * 65536 and not store._reads._lanes[0].hung)
    untouched = not any(b"".join(buffers))
    eventually(lambda: put(store, keys) == get(store, keys) == 64)
print(json.dumps([found, waited, hits, untouched]))
"""
FROZEN = """
import subprocess
disk = os.environ["DISK1"]
store = Store(f"{disk}/kv=1GB", SIZE, deadline=0.5)
put(store, chain("a", 4))
subprocess.run(["fsfreeze", "--freeze", disk], check=True)
try:
    began = time.monotonic()
    admitted = put(store, chain("b", 4))
    store.lookup(chain("a", 4)), get(store, chain("a", 4)), store.close()
    Store(f"{disk}/other=1GB", SIZE, deadline=0.5).close()
    print(json.dumps([admitted, time.monotonic() - began, count(store, f"{disk}/kv", "timeouts")]))
finally:
    subprocess.run(["fsfreeze", "--unfreeze", disk], check=True)
"""


def python(script, *arguments):
    return [sys.executable, "-c", PREAMBLE + script, *map(str, arguments)]


def on_a_disk_of_its_own(script):
    command = [TESTS / "support/capped-disks", "1000", "--", *python(script)]
    environment = os.environ | {"DISK_GB": "1"}
    return json.loads(subprocess.check_output(command, env=environment, timeout=120))


def test_against_a_model():
    run_state_machine_as_test(
        SharedStores, settings=settings(max_examples=300, stateful_step_count=50)
    )


def test_kills_never_serve_a_wrong_block_or_lose_a_flushed_one(disk):
    chance, tier, flushed, torn = random.Random(0), f"{disk}/kv={BUDGET}", 0, 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python(WRITERS, tier), **pipes) as parent, Store(tier, SIZE) as live:
        for kill in range(KILLS):
            print(kill, file=parent.stdin, flush=True)
            writer, began = int(parent.stdout.readline()), time.monotonic()
            try:
                # A fifth die while they open the store. The rest, some way into their writing.
                names = [parent.stdout.readline().strip()] if kill % 5 else []
                time.sleep(chance.uniform(0, max(0.02, time.monotonic() - began)))
            finally:
                os.kill(writer, 9)
            names += iter(lambda: parent.stdout.readline().strip(), "dead")
            with Store(tier, SIZE) as reopened:
                for store in reopened, live:
                    for name in names[-1:]:
                        assert get(store, chain(name, 40)) == 40
                    for n in range(2 * len(names), 2 * len(names) + 2):
                        torn += 0 < get(store, chain(f"{kill}.{n}+", 60)) < 60
                        get(store, chain(f"{kill}.{n}", 40))
                    assert count(store, disk / "kv", "bad_blocks") == 0
            flushed += bool(names)
            assert stored_bytes(disk / "kv") <= BUDGET
        parent.stdin.close()
    [place] = upkeep.places([tier])
    assert place.check()["bad_blocks"] == 0 < torn
    print(f"{KILLS} kills, {flushed} after a flush. {torn} reads met a half-written chain.")


@pytest.mark.parametrize(("chains", "least"), [(10, 800), (200, 0.7 * BUDGET / SIZE)])
def test_processes_share_one_budget_and_each_others_blocks(disk, chains, least):
    """The second case writes the budget five times over."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    ranks = [
        subprocess.Popen(python(RANK, f"{disk}/kv={BUDGET}", n, chains), **pipes) for n in range(4)
    ]
    for rank in ranks:
        rank.stdout.readline()
    assert stored_bytes(disk / "kv") <= BUDGET
    for rank in ranks:
        rank.stdin.close()
    found = {int(rank.stdout.read()) for rank in ranks}
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert len(found) == 1
    assert found.pop() >= least


@needs_root
def test_a_disk_that_fills_before_the_budget(disk):
    (small := disk / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", small], check=True)
    try:
        with Store(f"{small}/kv=16MB", SIZE) as store:
            with pytest.raises(OSError, match="No space"):
                (small / "other").write_bytes(bytes(5 << 20))
            assert put(store, chain("a", 20)) == 0 < count(store, small / "kv", "write_errors")
            with pytest.raises(OSError, match="No space"):
                store.flush()
            (small / "other").unlink()
            for name in range(60):
                assert put(store, chain(name, 20)) == get(store, chain(name, 20)) == 20
            assert count(store, small / "kv", "evicted_blocks") > 0
    finally:
        eventually(lambda: not subprocess.run(["umount", small]).returncode)


@needs_root
def test_nothing_is_written_beneath_a_mount_that_has_gone(disk):
    (point := disk / "point").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", point], check=True)
    with Store(f"{point}=16MB", SIZE) as store:
        try:
            put(store, chain("a", 4))
        finally:
            subprocess.run(["umount", "--lazy", point], check=True)
        assert put(store, chain("b", 4)) == get(store, chain("a", 4)) == 0
    assert not list(point.iterdir())


@needs_root
def test_a_stalled_device_gives_a_miss_and_its_late_read_harms_nothing():
    found, waited, hits, untouched = on_a_disk_of_its_own(STALLED)
    assert (found, hits, untouched) == (0, 0, True)
    assert 1 <= waited < 5


@needs_root
def test_a_frozen_filesystem_hangs_no_call():
    admitted, seconds, timeouts = on_a_disk_of_its_own(FROZEN)
    assert (admitted, timeouts) == (0, 1)
    assert seconds < 15
