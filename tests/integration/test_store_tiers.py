"""What is kept where: promotion, prefetch, scans, wear, and processes that share a folder."""

import random
import time

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test
from prometheus_client import CollectorRegistry
from support.blocks import SIZE, chain, count, eventually, flip, get, put
from support.store_model import SharedStores

from seatrial.kv import Store, metrics, segment
from seatrial.kv.index import Index

KEYS = chain("a", 10)


def test_a_second_read_promotes_and_drop_ram_undoes_it(memory):
    with Store(f"ram=1MB,{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        store.drop_ram()
        from_disk = []
        for step in range(4):
            if step == 3:
                store.drop_ram()
            assert get(store, KEYS) == 10
            from_disk.append(count(store, memory, "read_bytes") // SIZE)
        assert from_disk == [10, 20, 20, 30]


def test_hot_blocks_move_up_to_a_faster_folder(memory):
    with Store(f"{memory}/slow=9MB", SIZE) as store:
        put(store, KEYS)
    for reads, promoted in (1, 0), (2, 10):
        with Store(f"{memory}/fast=9MB,{memory}/slow=9MB", SIZE) as store:
            assert [get(store, KEYS) for _ in range(reads)] == [10] * reads
        with Store(f"{memory}/fast=9MB", SIZE) as store:
            assert get(store, KEYS) == promoted


def test_prefetch_warms_ram_and_reads_each_block_once(memory):
    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        store.prefetch(KEYS)
    with Store(f"ram=1MB,{memory}=9MB", SIZE) as store:
        for _ in range(5):
            store.prefetch([*KEYS, b"unknown"])
        eventually(lambda: count(store, "ram", "promoted_bytes") == 10 * SIZE)
        assert get(store, KEYS) == 10
        assert count(store, memory, "read_bytes") == count(store, "ram", "read_bytes") == 10 * SIZE


@pytest.mark.parametrize("place", ["ram", "kv"])
def test_a_scan_does_not_flush_the_hot_set(memory, place, monkeypatch):
    monkeypatch.chdir(memory)
    with Store(f"{place}=1MB", SIZE) as store:
        put(store, KEYS)
        assert get(store, KEYS) == get(store, KEYS) == 10
        for round in range(12):
            assert put(store, chain(round, 25)) == get(store, chain(round, 25)) == 25
        assert (get(store, KEYS), store.lookup(chain(1, 25))) == (10, 0)


def test_ranks_share_the_ram():
    with Store(f"ram={40 * SIZE}", SIZE, ranks=4) as store:
        assert put(store, chain("a", 40)) == 10


def test_a_write_budget_holds_across_restarts_until_the_next_day(memory, monkeypatch):
    tier, admitted, now = f"{memory}=9MB:200kB/day", [], time.time()
    for day, name in (0, "a"), (0, "b"), (0, "c"), (1, "d"):
        monkeypatch.setattr(time, "time", lambda day=day: now + 86400 * day)
        with Store(tier, SIZE) as store:
            admitted.append(put(store, chain(name, 20)))
            assert count(store, memory, "throttled_blocks") == 20 - admitted[-1]
    assert admitted == [20, 4, 0, 20]


def test_stores_find_each_others_blocks_and_losses(memory):
    with Store(f"{memory}=9MB", SIZE) as one, Store(f"{memory}=9MB", SIZE) as other:
        put(one, KEYS[:6])
        eventually(lambda: other.lookup(KEYS) == 6)
        [first] = memory.glob("*.seg")
        assert put(other, KEYS) == 10
        assert count(other, memory, "written_bytes") == 4 * SIZE
        flip(first, 3 * SIZE)
        assert get(one, KEYS) == 3
        eventually(lambda: other.lookup(KEYS) == 3)
        assert count(other, memory, "read_bytes") == 0


@pytest.mark.parametrize("news", ["kept", "overrun", "deleted"])
def test_a_store_follows_another_that_evicts(memory, news):
    with Store(f"{memory}=500kB", SIZE) as other:
        put(other, KEYS)
    with Store(f"{memory}=500kB", SIZE) as one:
        eventually(lambda: one.lookup(KEYS) == 10)
        with Store(f"{memory}=500kB", SIZE) as other:
            if news == "deleted":
                (memory / "seatrial-kv.news").unlink()
            for round in range(8):
                put(other, chain(round, 10))
                if news == "kept":
                    one.lookup(KEYS)
        eventually(lambda: (one.lookup(KEYS), one.lookup(chain(7, 10))) == (0, 10))
        assert one.gauges()[str(memory)]["held_bytes"] > 400_000


def test_metrics_by_tier_for_two_stores(memory):
    registry = CollectorRegistry()
    with Store(f"ram=1MB,{memory}=9MB", 2048) as one, Store("ram=1MB", 2048) as other:
        metrics.register(one, registry, {"rank": "0"})
        metrics.register(other, registry, {"rank": "1"})
        put(one, KEYS)
        get(one, chain("a", 12))

        def value(name, tier, rank="0"):
            return registry.get_sample_value(f"seatrial_kv_{name}", {"tier": tier, "rank": rank})

        assert [value("read_bytes_total", "ram", rank) for rank in "01"] == [20480, 0]
        assert value("missed_blocks_total", "queue") == 2
        assert value("held_bytes", str(memory)) == 20480
        assert 2 < value("write_amplification", str(memory)) < 2.1  # Padded to 4096 bytes.


def test_the_index_agrees_with_a_dict():
    """Digests share their first halves, and many have copies in several segments."""
    chance, index, model = random.Random(0), Index(), {}
    digests = [chance.randbytes(1) * 8 + chance.randbytes(8) for _ in range(3000)]
    for number in range(1, 40):
        some, made = chance.sample(digests, chance.choice([1, 30, 700])), segment.Segment(number, 1)
        records = segment.parse(segment.pack(some, range(1, len(some) + 1))).copy()
        index.learn([(made, 5, records)])
        model[number] = {it: (number, 5 + n, n + 1) for n, it in enumerate(some)}
        if chance.random() < 0.5:  # Read again, after another process has struck one out.
            records["checksum"][0] = 0
            index.learn([(made, 5, records)])
            del model[number][some[0]]
        if chance.random() < 0.4:
            index.drop(segment.Segment(gone := chance.choice(list(model)), 1))
            del model[gone]
        asked = chance.sample(digests, 200)
        copies = [[it[digest] for it in model.values() if digest in it] for digest in asked]
        assert all(
            place in (it or [None]) for place, it in zip(index.locate(asked), copies, strict=True)
        )
        assert np.array_equal(index.holds(asked), list(map(bool, copies)))
        assert index.held_blocks() == sum(map(len, model.values()))


def test_against_a_model():
    run_state_machine_as_test(
        SharedStores, settings=settings(max_examples=8, stateful_step_count=25)
    )
