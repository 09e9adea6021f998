"""Runs one store in its own Python. Each line in is a call, and each line out its result."""

import ctypes
import json
import mmap
import os
import random
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import _kv_stores as stores
import numpy as np

HUGE_PAGE = 2 << 20
MOST_WRITTEN = 4 << 30  # Or a store whose gets wait behind its writes would fill the disk.


def physically_read():
    return int(re.search(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[1])


class Worker:
    def __init__(self, kind, size):
        """Every store gets the same memory: huge pages, already touched, full of noise."""
        region = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE)
        region.madvise(mmap.MADV_HUGEPAGE)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(region)) % HUGE_PAGE
        self.arena = memoryview(region)[start : start + size]
        for part in np.array_split(np.frombuffer(self.arena, np.uint64), 64):
            part[:] = np.random.PCG64().random_raw(len(part))
        self.kind, self.store = getattr(stores, kind), None

    def open(self, folders, size, settings):
        self.close()
        for folder in folders:
            Path(folder).mkdir(exist_ok=True)
        self.size, self.store = size, self.kind(folders, size, self.arena, **settings)
        words = np.frombuffer(self.arena[: len(self.arena) // size * size], np.uint64)
        self.ends = words.reshape(-1, size // 8)[:, :: size // 8 - 1]  # Each block's number.

    def close(self):
        if self.store:
            self.store.close()
        self.store = None

    def move(self, way, first, lengths, drains=()):
        """Asks for consecutive chains all at once. Puts include the flush."""
        total = sum(lengths)
        numbers = np.arange(first, first + total, dtype=np.uint64)[:, None] + np.uint64(1)
        self.ends[:total] = numbers if way == "put" else 0
        list(map(stores.key, range(first, first + total)))
        if drains:
            with ThreadPoolExecutor() as pool:
                list(pool.map(self.drain, *zip(*drains, strict=True)))
        read, cpu, began = physically_read(), time.process_time(), time.perf_counter()
        futures, moments, at = [], [], 0
        for length in lengths:
            futures += (new := self.store.move(way, range(first + at, first + at + length), at))
            moments.append(stores.timed(new))
            at += length
        for future in futures:
            future.result()
        if way == "put":
            self.store.flush()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        if not (self.ends[:total] == numbers).all():
            sys.exit(f"{self.kind.__name__} did not return the blocks that were put.")
        if way != "put" and physically_read() - read < 0.99 * total * self.size:
            sys.exit("Reads did not reach the device. Use a --folder on a block device.")
        while sum(map(len, moments)) < len(futures):
            time.sleep(0.001)
        return {"seconds": seconds, "cpu": cpu, "waits": [max(it) - began for it in moments]}

    def drain(self, path, size):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
        with mmap.mmap(-1, 1 << 20) as buffer:
            for at in range(0, size, len(buffer)):
                os.preadv(descriptor, [buffer], at)
        os.close(descriptor)

    def gets_beside_writes(self, length, chains, writes_from, samples):
        """Times gets of the first `chains`. With `writes_from`, the rest of memory is queued."""
        chance, done, written = random.Random(0), threading.Event(), 0

        def keep_writing():
            nonlocal written
            places, queued = range(length, len(self.ends) - length + 1, length), []
            while not done.is_set() and written * self.size < MOST_WRITTEN:
                if len(queued) == len(places):
                    [future.result() for future in queued.pop(0)]
                chain = range(writes_from + written, writes_from + written + length)
                queued.append(
                    self.store.move("put", chain, places[written // length % len(places)])
                )
                written += length
            [future.result() for futures in queued for future in futures]

        waits, began = [], time.perf_counter()
        with ThreadPoolExecutor() as pool:
            writer = pool.submit(keep_writing if writes_from else int)
            while len(waits) < samples and not (writes_from and writer.done()):
                time.sleep(chance.uniform(0.005, 0.025))
                first, asked = chance.randrange(chains) * length, time.perf_counter()
                for future in self.store.move("get", range(first, first + length), 0):
                    future.result()
                waits.append(time.perf_counter() - asked)
                if self.ends[length - 1, 1] != first + length:
                    done.set()
                    sys.exit(f"{self.kind.__name__} did not return the blocks that were put.")
            done.set()
            writer.result()
        self.store.flush()
        return {"waits": waits, "write_speed": written * self.size / (time.perf_counter() - began)}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The peers log to stdout.
    worker = Worker(sys.argv[1], int(sys.argv[2]))
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, name)(*arguments)), file=answers)
    worker.close()
