"""Prints an LRU's hit rate at each size given. Runs in libcachesim's own environment."""

import sys

import libcachesim

reader = libcachesim.TraceReader(sys.argv[1], libcachesim.TraceType.ORACLE_GENERAL_TRACE)
for size in map(int, sys.argv[2:]):
    # It is fastest with a sparse hash table, until filling that with zeros costs more.
    cache = libcachesim.LRU(size, hashpower=min(25, size.bit_length() + 5))
    print(1 - cache.process_trace(reader)[0])
    del cache
