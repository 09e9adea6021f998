import errno
import fcntl
import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest
from support.blocks import SIZE, chain, content, eventually, flip, get, put

from seatrial import directio
from seatrial.errors import BadInput
from seatrial.kv import Store, backlog, prefix_keys


@pytest.fixture
def tier(disk):
    return f"{disk}/kv=64MB"


@pytest.fixture
def filled(disk, tier):
    with Store([tier], block_size=SIZE) as store:
        assert put(store, chain("a", 10)) == 10
    [segment] = disk.glob("kv/*.seg")
    return segment


@pytest.mark.parametrize("size", [1, 1000, 4096, 5 << 20])
def test_blocks_are_found_after_a_restart(tier, size):
    with Store(["ram=32MB", tier], block_size=size) as store:
        assert put(store, chain("a", 3)) == 3
        assert put(store, chain("a", 5)[3:], parent=b"a-2") == 2
        assert get(store, chain("a", 7)) == 5
    with Store(f"ram=32MB, {tier}", block_size=size) as store:
        assert store.lookup(chain("a", 7)) == get(store, chain("a", 7)) == 5
        assert store.lookup([b"unknown", b"a-1"]) == get(store, []) == 0


def test_neighbours_come_from_the_device_in_one_call(filled, tier, monkeypatch):
    calls, preadv = [], os.preadv
    monkeypatch.setattr(
        os, "preadv", lambda *it: calls.append(len(it[1][0]) // SIZE) or preadv(*it)
    )
    with Store([tier], block_size=SIZE) as store:
        before = psutil.Process().io_counters().read_bytes
        assert get(store, chain("a", 10)) == get(store, chain("a", 10)) == 10
        assert psutil.Process().io_counters().read_bytes - before >= 20 * SIZE
    assert calls == [10, 10]


def test_unaligned_buffers_work(tier):
    with Store([tier], block_size=SIZE) as store:
        assert store.put([b"k"], [memoryview(b"x" + content(b"k"))[1:]]).result() == 1
        out = memoryview(bytearray(SIZE + 1))[1:]
        assert (store.get([b"k"], [out]).result(), out) == (1, content(b"k"))
        halves = np.zeros((2, SIZE // 4), np.float16)
        assert (store.get([b"k"], [halves]).result(), halves.tobytes()) == (1, content(b"k"))


@pytest.mark.parametrize("when", ["at once", "on use"])
def test_a_filesystem_that_refuses_direct_io(tier, monkeypatch, when):
    def refusing(call):
        def refuse(file, *rest):
            if when == "at once" or flags(file, fcntl.F_GETFL) & os.O_DIRECT:
                raise OSError(errno.EINVAL, "Invalid argument")
            return call(file, *rest)

        return refuse

    flags = fcntl.fcntl
    for module, name in (
        [(fcntl, "fcntl")] if when == "at once" else [(os, "preadv"), (os, "pwritev")]
    ):
        monkeypatch.setattr(module, name, refusing(getattr(module, name)))
    with Store([tier], block_size=SIZE) as store:
        assert put(store, chain("a", 3)) == get(store, chain("a", 3)) == 3


@pytest.mark.parametrize(
    ("damage", "survivors"),
    [
        (lambda path: flip(path, 4 * SIZE + 17), 4),
        (lambda path: os.truncate(path, 6 * SIZE + 512), 6),
        (lambda path: path.unlink(), 0),
    ],
    ids=["flipped bit", "truncated", "missing"],
)
def test_damage_is_a_counted_miss_and_heals(filled, tier, damage, survivors):
    with Store([tier], block_size=SIZE) as store:
        damage(filled)
        assert get(store, chain("a", 10)) == store.lookup(chain("a", 10)) == survivors
        assert store.counters()[str(filled.parent)]["bad_blocks"] > 0
        assert put(store, chain("a", 10)) == get(store, chain("a", 10)) == 10
    with Store([tier], block_size=SIZE) as store:
        assert get(store, chain("a", 10)) == 10


def test_no_damage_to_an_index_serves_a_wrong_block(filled, tier):
    index = filled.with_suffix(".idx")
    sound, chance = index.read_bytes(), random.Random(0)
    swapped = sound[24:40] + sound[16:24] + sound[:16] + sound[40:]
    for broken in [swapped, sound[:-5], chance.randbytes(240)]:
        index.write_bytes(broken)
        with Store([tier], block_size=SIZE) as store:
            assert get(store, chain("a", 10)) < 10


def test_a_bad_copy_in_ram_falls_through_to_disk(tier):
    with Store(["ram=1MB", tier], block_size=SIZE) as store:
        put(store, chain("a", 3))
        store._tiers[0]._arena[SIZE + 99] ^= 1
        assert get(store, chain("a", 3)) == 3
        assert store.counters()["ram"]["bad_blocks"] == 1


@pytest.mark.parametrize("place", ["ram", "kv"])
def test_eviction_spares_what_is_used_and_the_heads_of_chains(memory, place, monkeypatch):
    monkeypatch.chdir(memory)
    with Store([f"{place}=1MB"], block_size=SIZE) as store:
        put(store, chain("hot", 5))
        for round in range(25):
            assert put(store, chain(round, 10)) == 10
            assert get(store, chain("hot", 5)) == 5
        assert store.lookup(chain(5, 10)) == 0
        assert 90 < put(store, chain("long", 300)) == get(store, chain("long", 300)) < 123


def test_the_budget_holds_across_restarts_and_other_files_are_left(memory):
    (memory / "kv").mkdir()
    (memory / "kv/notes.seg").write_text("mine")
    for round in range(6):
        with Store([f"{memory}/kv=1MB"], block_size=SIZE << round % 2) as store:
            assert put(store, chain(round, 40)) == 40
            assert sum(path.stat().st_size for path in memory.glob("kv/*")) <= 10**6
    assert (memory / "kv/notes.seg").read_text() == "mine"


def test_a_put_is_durable_even_after_another_process_evicted_the_same_blocks(disk, tier):
    with Store([tier], block_size=SIZE) as store:
        put(store, chain("a", 4))
        for path in disk.glob("kv/*-*.*"):
            path.unlink()
        assert put(store, chain("a", 4)) == 4
    with Store([tier], block_size=SIZE) as store:
        assert get(store, chain("a", 4)) == 4


def test_a_folder_that_is_removed_under_a_store_starts_afresh(memory):
    with Store(tier := f"{memory}/kv=9MB", SIZE) as store:
        put(store, chain("a", 4))
        shutil.rmtree(memory / "kv")
        assert put(store, chain("b", 4)) == 4
        assert store.lookup(chain("a", 4)) == 0
    with Store(tier, SIZE) as store:
        assert get(store, chain("b", 4)) == 4


def test_a_filesystem_without_locks_is_named(tier, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(OSError, match="-o flock"):
        Store(tier, SIZE)


def test_calls_that_race_with_close_all_end(memory):
    def call(n):
        with suppress(BadInput):
            while True:
                put(store, chain(n, 2)), get(store, chain(n, 2)), store.flush()

    with ThreadPoolExecutor(4) as pool:
        with Store(f"ram=1MB,{memory}=9MB", SIZE) as store:
            calls = [pool.submit(call, n) for n in range(4)]
            eventually(lambda: store.lookup(chain(3, 2)))
        assert [it.result(60) for it in calls] == [None] * 4


def test_many_writers_do_not_evict_each_other(memory):
    with ExitStack() as stack:
        for rank in range(20):
            assert (
                put(
                    stack.enter_context(Store([f"{memory}/kv=8MB"], block_size=SIZE)),
                    [b"%d" % rank],
                )
                == 1
            )
    with Store([f"{memory}/kv=8MB"], block_size=SIZE) as store:
        assert get(store, [b"%d" % rank for rank in range(20)]) == 20


@pytest.mark.parametrize("tiers", ["ram=1MB", "ram=9MB,kv=1MB"])
def test_a_chain_put_in_pieces_keeps_its_head_and_admits_only_what_lasts(
    memory, tiers, monkeypatch
):
    monkeypatch.chdir(memory)
    keys = chain("a", 200)
    with Store(tiers, block_size=SIZE) as store:
        admitted = sum(
            put(store, keys[n : n + 5], parent=keys[n - 1] if n else None) for n in range(0, 200, 5)
        )
        if "kv" in tiers:
            store.drop_ram()
        assert 100 < admitted == get(store, keys) < 123


def test_a_smaller_budget_holds_from_the_start(filled, disk):
    Store([f"{disk}/kv=20kB"], block_size=SIZE).close()
    assert not filled.exists()


def test_files_are_private(filled):
    for path in [filled.parent, *filled.parent.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_threads_churning_a_small_store_never_see_wrong_bytes(memory):
    def churn(worker):
        chance, hits = random.Random(worker), 0
        for _ in range(25):
            keys = chain(chance.randrange(20), chance.randint(1, 20))
            hits += get(store, keys)
            put(store, keys)
        return hits

    with (
        Store(["ram=200kB", f"{memory}/kv=1MB"], block_size=SIZE) as store,
        ThreadPoolExecutor(4) as pool,
    ):
        assert min(pool.map(churn, range(4))) > 0
        assert [counts["bad_blocks"] for counts in store.counters().values()] == [0, 0, 0]


def test_what_was_flushed_survives_a_kill(tier):
    script = f"""
import hashlib, itertools
from seatrial.kv import Store
store = Store([{tier!r}], block_size={SIZE})
for n in itertools.count():
    key = b"a-%d" % n
    store.put([key], [(hashlib.shake_128(key).digest(251) * 33)[:{SIZE}]])
    if n == 49:
        store.flush()
        print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        writer.kill()
    with Store([tier], block_size=SIZE) as store:
        assert get(store, chain("a", 500)) >= 50


def test_a_failed_write_is_never_silent(tier):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with Store([tier], block_size=SIZE) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE, limits[1]))
        try:
            admitted = put(store, chain("a", 3))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert admitted == 0
        with pytest.raises(OSError, match="too large"):
            store.flush()
        assert put(store, chain("a", 3)) == 3


def test_every_flush_under_way_hears_of_a_failed_sync(tier, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    with Store([tier], block_size=SIZE) as store, ThreadPoolExecutor(2) as pool:
        monkeypatch.setattr(directio.DirectFile, "sync", fail)
        assert put(store, chain("a", 4)) == 4  # A whole segment, so it is closed and synced.
        monkeypatch.undo()
        both = threading.Barrier(2)
        monkeypatch.setattr(store._writes[0], "_after_earlier_puts", lambda _: both.wait(60))
        flushes = [pool.submit(store.flush) for _ in range(2)]
        assert [type(it.exception(60)) for it in flushes] == [OSError] * 2
        monkeypatch.undo()
        store.flush()


def test_a_full_queue_sheds_or_waits(tier, monkeypatch):
    gate, write = threading.Event(), directio.DirectFile.write
    monkeypatch.setattr(directio.DirectFile, "write", lambda *it: gate.wait() and write(*it))
    monkeypatch.setattr(backlog, "QUEUE_BYTES", SIZE)
    with Store([tier], block_size=SIZE) as store, ThreadPoolExecutor(1) as pool:
        store.put([b"first"], store.buffers(1))
        shed, waiting = put(store, [b"shed"], shed=True), pool.submit(put, store, [b"waits"])
        gate.set()
        assert (shed, waiting.result(), store.counters()["queue"]["shed_blocks"]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ram", "neither"),
        ("gs://bucket/kv=1TB", "neither"),
        ("s3://me:se/cret@bucket/kv=1TB", "^A KV tier's address holds credentials"),
        ("ram=lots", "not a size"),
        ("ram=900PB", "far larger"),
        ("ram=1kB", "too small"),
        ("ram=1MB,RAM=2MB", "named twice"),
        ("ram=1MB:1TB/day", "write budget is for a folder"),
        ("{}/kv=1GB:1TB", "as in /nvme/kv=2TB:10TB/day"),
        (" , ", "needs a tier"),
        ("{}/not-mounted/kv=1GB", "not-mounted does not exist"),
    ],
)
def test_a_bad_tier_is_named(disk, spec, message):
    with pytest.raises(BadInput, match=message):
        Store(spec.format(disk), block_size=SIZE)


@pytest.mark.parametrize(("marker", "message"), [('{"format": 99}', "format 99"), ("?", "damaged")])
def test_an_unknown_format_is_left_alone(filled, tier, marker, message):
    filled.with_name("seatrial-kv.json").write_text(marker)
    with pytest.raises(BadInput, match=message):
        Store([tier], block_size=SIZE)
    assert filled.exists()


def test_bad_calls_are_refused():
    with Store(["ram=1MB"], block_size=SIZE) as store:
        for keys, buffers, message in [
            ([b"a"], [], "1 keys and 0 buffers"),
            ([b"a"], [bytearray(3)], "has 3 bytes"),
            ([b"a"], [bytes(SIZE)], "writable"),
            ([b"a", b"a"], store.buffers(2), "twice"),
            ([b"a"], [memoryview(bytearray(2 * SIZE))[::2]], "contiguous"),
            (["a"], store.buffers(1), "must be bytes"),
        ]:
            with pytest.raises(BadInput, match=message):
                store.get(keys, buffers)
        with pytest.raises(BadInput, match="must be bytes"):
            store.put([], [], parent="a")
        with pytest.raises(BadInput, match='Did you mean "high"'):
            store.get([], [], "hihg")
    with pytest.raises(BadInput, match="closed"):
        store.put([], [])


def test_keys_cover_the_whole_prefix_and_the_scope():
    keys = prefix_keys(range(10), 4, "model")
    assert keys == prefix_keys(range(8), 4, "model")
    assert not set(keys) & set(prefix_keys([99, *range(1, 8)], 4, "model"))
    assert not set(keys) & set(prefix_keys(range(8), 4, "mod", "el"))
