#!/usr/bin/env python3
"""Empties vLLM's prefix cache, which empties Seatrial's RAM tier too, and then LMCache's RAM."""

import json
import os
import time
import urllib.request

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(port, path, body=None):
    return json.load(OPENER.open(f"http://127.0.0.1:{port}{path}", body, timeout=60))


def lmcache_is_empty(port):
    call(port, "/cache/clear", b"")  # This leaves what it is still writing to disk.
    return not call(port, "/status")["storage_manager"]["l1_manager"]["total_object_count"]


while not call(os.environ["SEATRIAL_PORT"], "/reset_prefix_cache", b"")["success"]:
    time.sleep(0.1)
if os.environ["KV_CACHE"] == "lmcache":
    while not lmcache_is_empty(os.environ.get("LMCACHE_HTTP_PORT", 8090)):
        time.sleep(0.1)
