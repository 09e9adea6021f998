"""Blocks whose bytes follow from their keys, so that any test can tell a wrong one."""

import hashlib
import time

from seatrial import directio

SIZE = 8192


def chain(name, count):
    return [f"{name}-{n}".encode() for n in range(count)]


def content(key, size=SIZE):
    return (hashlib.shake_128(key).digest(251) * (size // 251 + 1))[:size]


def filled_buffers(store, keys):
    buffers = store.buffers(len(keys))
    for key, buffer in zip(keys, buffers, strict=True):
        buffer[:] = content(key, store.block_size)
    return buffers


def put(store, keys, **options):
    return store.put(keys, filled_buffers(store, keys), **options).result(60)


def get(store, keys, in_place=False):
    """How many came back. Every one of them must be right."""
    buffers = store.buffers(len(keys))
    if in_place:
        stride = directio.aligned(store.block_size)
        lent = directio.allocate(len(keys) * stride)
        buffers = [lent[n * stride :][: store.block_size] for n in range(len(keys))]
    count = (store.get_into(keys, lent) if in_place else store.get(keys, buffers)).result(60)
    assert all(bytes(buffers[n]) == content(keys[n], store.block_size) for n in range(count))
    return count


def count(store, tier, name):
    return store.counters()[str(tier)][name]


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def eventually(holds, seconds=20):
    end = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < end, "it never came to pass"
        time.sleep(0.005)
