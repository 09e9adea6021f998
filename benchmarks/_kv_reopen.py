"""Opens a store of many blocks in a fresh process, cold, and prints what that took."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np

from seatrial.kv import Store, segment

SIZE, SLOTS, REAL = 64 << 10, 1 << 14, 256
KEYS = [b"real-%d" % n for n in range(REAL)]


def build(folder, blocks):
    """A few blocks are put. The rest are records over sparse data, which opening never reads."""
    with Store(f"{folder}=1PB", SIZE) as store:
        store.put(KEYS, store.buffers(REAL)).result()
    for start in range(REAL, blocks, SLOTS):
        made, slots = segment.Segment.new(SIZE), min(SLOTS, blocks - start)
        (folder / made.file("idx")).write_bytes(np.random.PCG64().random_raw(3 * slots))
        with (folder / made.file("seg")).open("wb") as data:
            data.truncate(slots * SIZE)


def memory(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    before, began = memory("VmRSS"), time.perf_counter()
    with Store(f"{sys.argv[1]}=1PB", SIZE) as store:
        found = store.lookup(KEYS)
        seconds, held, peak = time.perf_counter() - began, memory("VmRSS"), memory("VmHWM")
        blocks = store.gauges()[sys.argv[1]]["held_bytes"] // SIZE
        if not found == store.get(KEYS, store.buffers(REAL)).result() == REAL:
            sys.exit("The blocks that were put did not come back.")
    print(json.dumps([blocks, seconds, (held - before) / blocks, (peak - before) / blocks]))
