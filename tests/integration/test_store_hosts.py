"""A folder that other processes and hosts use too. NFS's errors and clocks are emulated."""

import errno
import fcntl
import os
import time
from pathlib import Path

import pytest
from support.blocks import SIZE, chain, count, get, put

from seatrial.kv import Store, news
from seatrial.kv.folder import Folder
from seatrial.kv.segment import MOST_SLOTS, Segment

KEYS = chain("a", 10)


def test_flush_syncs_blocks_that_another_store_wrote_first(memory, monkeypatch):
    synced = set()
    with Store(f"{memory}=9MB", SIZE) as one, Store(f"{memory}=9MB", SIZE) as other:
        assert put(one, KEYS[:1]) == put(other, KEYS[:1]) == 1
        monkeypatch.setattr(os, "fsync", lambda it: synced.add(Path(f"/dev/fd/{it}").readlink()))
        other.flush()
        assert synced == {memory, *memory.glob("*.seg"), *memory.glob("*.idx")}


def test_a_forked_child_keeps_no_lock(memory):
    with news.locked(path := memory / "lock", os.O_RDWR | os.O_CREAT) as descriptor:
        inherited = os.dup(descriptor)  # All that a fork does to it.
    with news.locked(path, os.O_RDWR, fcntl.LOCK_EX | fcntl.LOCK_NB):
        os.close(inherited)


@pytest.mark.parametrize("hours", [-1, 1])
def test_use_is_dated_by_the_filesystems_clock(memory, monkeypatch, hours):
    clock = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: clock() + hours * 3600 * 10**9)
    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
    assert next(memory.glob("*.idx")).stat().st_mtime == pytest.approx(clock() / 1e9, abs=60)


def test_hosts_on_either_side_of_midnight_share_a_write_budget(memory, monkeypatch):
    admitted, now = [], time.time()
    for name, day in enumerate([1, 0, 1]):
        monkeypatch.setattr(time, "time", lambda day=day: now + 86400 * day)
        with Store(f"{memory}=9MB:200kB/day", SIZE) as store:
            admitted.append(put(store, chain(name, 20)))
    assert admitted == [20, 4, 0]


def test_eviction_by_another_host_during_a_read_is_no_fault(memory, monkeypatch):
    def evicted(*_):
        [path] = memory.glob("*.seg")
        Folder(memory).delete(Segment(int(path.name[:16], 16), SIZE))
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        monkeypatch.setattr(os, "preadv", evicted)
        assert get(store, KEYS) == 0
        assert count(store, memory, "read_errors") == count(store, memory, "bad_blocks") == 0


def test_no_write_follows_a_link_out_of_the_store(memory):
    (mine := memory / "mine").write_text("mine")
    (memory / news.NAME).symlink_to(mine)
    with pytest.raises(OSError, match="symbolic link"):
        Store(f"{memory}=9MB", SIZE)
    assert mine.read_text() == "mine"


def test_an_index_that_has_grown_is_read_no_further_than_any_segment_goes(memory):
    with (memory / (it := Segment(1, SIZE)).file("idx")).open("wb") as index:
        index.truncate(1 << 26)
    assert len(Folder(memory).records(it)) == 24 * MOST_SLOTS


def test_an_index_filled_with_one_byte_holds_nothing(memory):
    (memory / Segment(1, SIZE).file("idx")).write_bytes(b"\xff" * 2400)
    with Store(f"{memory}=9MB", SIZE) as store:
        assert store.gauges()[str(memory)]["held_bytes"] == 0


def test_a_filesystem_that_cannot_sync_a_folder_still_flushes(memory, monkeypatch):
    def sync(descriptor):
        if Path(f"/dev/fd/{descriptor}").is_dir():
            refused.append(descriptor)
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    refused = []
    monkeypatch.setattr(os, "fsync", sync)
    with Store(f"{memory}=9MB", SIZE) as store:
        put(store, KEYS)
        store.flush()
        assert refused
