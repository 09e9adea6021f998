"""The order of reads and writes. Storage is held at a gate, so no test depends on a clock."""

import os
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from support.blocks import SIZE, chain, count, eventually, filled_buffers, get, put

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.kv import Store, order, persistent, writes
from seatrial.kv.folder import Folder
from seatrial.kv.restore import Restore
from seatrial.kv.tier import Pace

KEYS = chain("a", 4)


class Gate:
    """Holds the real system call, for files whose path has `word` in it, until opened."""

    def __init__(self, monkeypatch, name, word=""):
        self.open, self.reached, self.passed = threading.Event(), threading.Event(), 0
        call = getattr(os, name)

        def held(file, *rest):
            if word not in os.readlink(f"/proc/self/fd/{file}"):  # noqa: PTH115
                return call(file, *rest)
            self.reached.set()
            self.open.wait(60)
            moved = call(file, *rest)
            self.passed += 1
            return moved

        monkeypatch.setattr(os, name, held)


def restore(blocks):
    return Restore([b""] * blocks, [], [[(1, 0, 1)] * blocks], ram=False)


def serve(queue):
    """One block of whichever restore is next."""
    priority, it, _ = next(queue.turns(0))
    it.finish(it.take(0, 1))
    queue.charge(0, priority, 1)
    return priority, it


def test_the_shortest_restore_goes_first(memory, monkeypatch):
    monkeypatch.setattr(Folder, "pace", Pace(readers=1, writers=1, speed=1e9))
    with Store(f"{memory}=9MB", SIZE) as store:
        for length in (lengths := [2, 30, 5, 20, 10]):
            put(store, chain(length, length))
        gate, asked, read = Gate(monkeypatch, "preadv"), [], store._tiers[0].read
        monkeypatch.setattr(
            store._tiers[0], "read", lambda *it: asked.append(len(it[0])) or read(*it)
        )
        futures = [store.get(chain(it, it), store.buffers(it)) for it in lengths]
        gate.open.set()
        assert [it.result(60) for it in futures] == lengths
    assert asked == sorted(lengths)


def test_a_stream_of_short_restores_does_not_starve_a_long_one():
    queue, long, turns = order.Queue(1), restore(50), 0
    queue.add(long, "normal")
    while not long.complete:
        queue.add(restore(1), "normal")
        serve(queue)
        assert (turns := turns + 1) <= (order.AGEING + 1) * 50
    assert turns > 100


def test_classes_get_their_shares_and_save_none_up():
    queue = order.Queue(1)
    queue.add(restore(1000), "normal")
    for _ in range(300):
        serve(queue)
    queue.add(restore(1000), "high")
    queue.add(restore(1000), "low")
    served = Counter(serve(queue)[0] for _ in range(210))
    assert served == pytest.approx({"high": 160, "normal": 40, "low": 10}, abs=2)


def test_a_restore_is_spread_by_speed(memory, monkeypatch):
    """The second folder is emulated as slow: a read of it takes ten times as long."""
    read, device = Folder.read, {name: threading.Lock() for name in ("fast", "slow")}

    def paced(self, segment, slot, into):
        with device[self.name[-4:]]:
            time.sleep(len(into) / (10e6 if self.name.endswith("slow") else 100e6))
        return read(self, segment, slot, into)

    monkeypatch.setattr(order, "SHORT_RUN_BYTES", 1 << 16)
    monkeypatch.setattr(order, "RUN_BYTES", 1 << 17)
    monkeypatch.setattr(Folder, "pace", Pace(readers=2, writers=1, speed=1e6))
    with Store(f"{memory}/slow=99MB,{memory}/fast=99MB", 1 << 16) as store:
        put(store, keys := chain("a", 200))
        monkeypatch.setattr(Folder, "read", paced)
        assert get(store, keys) == 200
        slow, fast = (count(store, memory / it, "read_bytes") >> 16 for it in ("slow", "fast"))
        assert 0 < slow < fast == 200 - slow


def test_writes_wait_for_reads(memory, monkeypatch):
    monkeypatch.setattr(writes, "_LONGEST_YIELD", 6000)
    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        gate, reading = Gate(monkeypatch, "preadv"), store.get(KEYS, store.buffers(4))
        gate.reached.wait(60)
        writing = store.put([b"new"], store.buffers(1))
        with pytest.raises(TimeoutError):
            writing.result(0.1)
        gate.open.set()
        assert (reading.result(60), writing.result(60)) == (4, 1)


def test_a_late_read_never_lands_in_the_callers_buffers(memory, monkeypatch):
    with Store(f"{memory}=9MB", SIZE, deadline=0.5) as store:
        put(store, KEYS)
        gate, buffers = Gate(monkeypatch, "preadv"), store.buffers(4)
        monkeypatch.setattr(persistent.PersistentTier, "_retry_suspects", lambda _: None)
        assert store.get(KEYS, buffers).result(60) == store.lookup(KEYS) == 0
        assert (count(store, memory, "timeouts"), store.gauges()[str(memory)]["up"]) == (1, 0)
        gate.open.set()
        eventually(lambda: count(store, memory, "read_bytes") == 4 * SIZE)
        eventually(lambda: not store._reads._lanes[0].hung)
        assert not any(b"".join(buffers))
        monkeypatch.undo()
        eventually(lambda: store.lookup(KEYS) == 4)


def test_lent_memory_is_read_in_place_and_a_hung_read_is_never_stood_in_for(memory, monkeypatch):
    with Store(f"{memory}/hangs=9MB,{memory}/sound=9MB", SIZE, deadline=0.5) as store:
        put(store, KEYS)
        lent, stride = directio.allocate(4 * directio.aligned(SIZE)), directio.aligned(SIZE)
        assert store.get_into(KEYS, lent).result(60) == 4
        assert [lent[n * stride :][:SIZE] for n in range(4)] == filled_buffers(store, KEYS)
        with pytest.raises(BadInput, match="4 blocks need"):
            store.get_into(KEYS, lent[:-1])
        assert store.get_into(KEYS[:3], lent[1:]).result(60) == 3
        assert lent[1:][:SIZE] == filled_buffers(store, KEYS)[0]
        gate, counts = Gate(monkeypatch, "preadv", "hangs"), []
        eventually(
            lambda: counts.append(store.get_into(KEYS, lent).result(60)) or gate.reached.is_set()
        )
        assert counts[-1] < 4
        assert store.get_into(KEYS, directio.allocate(len(lent))).result(60) == 4
        gate.open.set()


def test_a_host_that_reads_too_slowly_takes_no_block_from_the_others(memory, monkeypatch):
    with Store(f"{memory}=9MB", SIZE, deadline=0.3) as store:
        put(store, KEYS)
        gate = Gate(monkeypatch, "preadv")
        assert get(store, KEYS) == 0
        eventually(lambda: store.gauges()[str(memory)]["up"])
        assert store.lookup(KEYS) == 0
        gate.open.set()
    with Store(f"{memory}=9MB", SIZE) as other:
        assert get(other, KEYS) == 4


def test_a_late_write_of_reused_buffers_is_never_a_hit(memory, monkeypatch):
    with Store(f"{memory}=9MB", SIZE, deadline=0.2) as store:
        gate, buffers = Gate(monkeypatch, "pwritev"), filled_buffers(store, KEYS)
        assert store.put(KEYS, buffers).result(60) == put(store, [b"next"]) == 0
        with pytest.raises(TimeoutError, match="No answer"):
            store.flush()
        buffers[0][:] = bytes(SIZE)
        gate.open.set()
        eventually(lambda: put(store, [b"next"]))
        assert store.lookup(KEYS) == 0
        assert put(store, KEYS) == get(store, KEYS) == 4


def test_another_tier_stands_in_for_one_that_hangs(memory, monkeypatch):
    with Store(f"{memory}/hangs=9MB,{memory}/sound=9MB", SIZE, deadline=0.5) as store:
        put(store, KEYS)
        gate = Gate(monkeypatch, "preadv", "hangs")
        eventually(lambda: get(store, KEYS) == 4 and gate.reached.is_set())
        assert get(store, KEYS) == 4
        assert count(store, memory / "hangs", "timeouts") == 1
        gate.open.set()


def test_a_prefetch_under_way_does_not_outlive_drop_ram(memory, monkeypatch):
    with Store(f"ram=1MB,{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        store.drop_ram()
        gate = Gate(monkeypatch, "preadv")
        store.prefetch(KEYS)
        gate.reached.wait(60)
        store.drop_ram()
        gate.open.set()
        eventually(lambda: not store._reads.gauge(1).runs)
        assert store.gauges()["ram"]["held_bytes"] == 0


def test_files_that_never_answer_hang_neither_lookup_nor_close_nor_exit(memory):
    """Opening a FIFO blocks in the kernel for good."""
    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
    script = f"""
import os, pathlib, time
from seatrial import directio
from seatrial.errors import BadInput
from seatrial.kv import Store
def hang(pattern):
    [path] = pathlib.Path({str(memory)!r}).glob(pattern)
    path.unlink()
    os.mkfifo(path)
open_store = lambda: Store("{memory}=9MB", {SIZE}, deadline=0.4)
with open_store() as store:
    while store.lookup({KEYS}) < 4: time.sleep(0.01)
    hang("*.seg")
    print(store.get({KEYS}, store.buffers(4)).result())
    while not store.gauges()["{memory}"]["up"]: time.sleep(0.01)
    hang("*.news")
    while store.gauges()["{memory}"]["up"]: store.lookup({KEYS}), time.sleep(0.01)
    print(store.put([b"new"], store.buffers(1)).result())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout) == (0, "0\n0\n"), done.stderr
    assert "No answer" in done.stderr
    assert "Traceback" not in done.stderr
