"""A tiered store for blocks of KV cache."""

from seatrial.kv.keys import prefix_keys
from seatrial.kv.store import Store

__all__ = ["Store", "prefix_keys"]
