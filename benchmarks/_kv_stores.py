"""Each store behind the same three calls. A chain is a range of block numbers.

The peers are driven at their I/O layers, as their engines' glue drives them, and so pay for no
index, eviction or checksum. Neither syncs, so their flush is one `syncfs`.
"""

import ctypes
import hashlib
import os
import select
import threading
import time
from concurrent.futures import Future
from functools import cache, partial
from itertools import count


@cache
def key(number):
    return hashlib.sha256(b"%d" % number).digest()


class Seatrial:
    def __init__(self, folders, size, arena, budget="1TB"):
        from seatrial.kv import Store

        self.store = Store([f"{folder}={budget}" for folder in folders], size)
        self.blocks = [arena[at : at + size] for at in range(0, len(arena) - size + 1, size)]
        self.size, self.arena = size, arena
        self.flush, self.close = self.store.flush, self.store.close

    def move(self, way, chain, at):
        """Returns futures. `at` is the first block of the arena to use."""
        into = (
            self.arena[at * self.size :] if way == "get_into" else self.blocks[at : at + len(chain)]
        )
        return [getattr(self.store, way)(list(map(key, chain)), into)]


class _Peer:
    """Given two disks, it keeps three blocks in five on the first, to match their speeds."""

    def __init__(self, folders, size, arena):
        self.folders, self.size, self.arena = folders, size, arena

    def move(self, way, chain, at):
        shares = [[] for _ in self.folders]
        for place, number in enumerate(chain, at):
            shares[(number % 5 in (1, 3)) % len(shares)].append((number, place))
        return [self.submit(way, disk, share) for disk, share in enumerate(shares) if share]

    def flush(self):
        for folder in self.folders:
            descriptor = os.open(folder, os.O_RDONLY)
            ctypes.CDLL(None).syncfs(descriptor)
            os.close(descriptor)


class Vllm(_Peer):
    """As `FileSystemTierManager` does it: one task a job, and its layout of files."""

    def __init__(self, folders, size, arena, readers, writers):
        from vllm.v1.kv_offload.tiering.fs import io, thread_pool

        super().__init__(folders, size, arena)
        if not io._HAS_FSIO_C:
            raise SystemExit("This vLLM lacks its C extension for files, so it would be too slow.")
        self.calls = {"put": io.batch_store_block, "get": io.batch_load_block}
        self.pools = [thread_pool.DualQueueThreadPool(readers, writers) for _ in folders]
        self.jobs = count()

    def submit(self, way, disk, share):
        names = [key(number).hex() for number, _ in share]
        paths = [f"{self.folders[disk]}/{it[:3]}/{it[3:5]}_g0/{it}.bin" for it in names]
        offsets, done = [place * self.size for _, place in share], Future()
        work = partial(self.calls[way], paths, self.arena, offsets, self.size, True)

        def task():
            try:
                done.set_result(work())
            except OSError as error:
                done.set_exception(error)

        pool = self.pools[disk]
        (pool.enqueue_store if way == "put" else pool.enqueue_load)(next(self.jobs), 1, [task])
        return done

    def close(self):
        for pool in self.pools:
            pool.shutdown()


class Lmcache(_Peer):
    """The client behind its `fs_native` adapter, with direct I/O."""

    def __init__(self, folders, size, arena, readers, writers):
        import torch  # noqa: F401  The extension links against it.
        from lmcache.lmcache_fs import LMCacheFSClient

        super().__init__(folders, size, arena)
        self.blocks = [arena[at : at + size] for at in range(0, len(arena) - size + 1, size)]
        self.clients = [LMCacheFSClient(it, writers, "", True, 0, readers, 0) for it in folders]
        self.pending, self.lock, self.open = {}, threading.Lock(), True
        self.collector = threading.Thread(target=self.collect, daemon=True)
        self.collector.start()

    def submit(self, way, disk, share):
        client, done = self.clients[disk], Future()
        call = client.submit_batch_set if way == "put" else client.submit_batch_get
        keys = [f"model@00000000@0@{key(number).hex()}" for number, _ in share]
        with self.lock:
            self.pending[disk, call(keys, [self.blocks[place] for _, place in share])] = done
        return done

    def collect(self):
        disks = {client.event_fd(): disk for disk, client in enumerate(self.clients)}
        while self.open:
            for disk in map(disks.get, select.select(list(disks), [], [], 0.1)[0]):
                with self.lock:
                    for job, ok, error, _ in self.clients[disk].drain_completions():
                        done = self.pending.pop((disk, job))
                        done.set_result(None) if ok else done.set_exception(OSError(error))

    def close(self):
        self.open = False
        self.collector.join()
        for client in self.clients:
            client.close()


def timed(futures):
    """A list that will hold the moment at which each was done."""
    moments = []
    for future in futures:
        future.add_done_callback(lambda _: moments.append(time.perf_counter()))
    return moments
