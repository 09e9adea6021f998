"""Names for blocks of KV that are the same in every process."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np


def scope_key(*scope: str | int | None) -> bytes:
    """Stands for all that KV depends on, or must be kept apart by, besides its tokens."""
    return hashlib.sha256(json.dumps(scope).encode()).digest()


def prefix_keys(tokens: Sequence[int], block_tokens: int, *scope: str | None) -> list[bytes]:
    """One key for each whole block, covering every token up to its end.

    `scope` is the model and its revision, the dtype and layout, a tenant's salt and so on. The
    hash is cryptographic because tenants choose the tokens, and a collision would serve one
    tenant's KV to another.
    """
    key = scope_key(block_tokens, *scope)
    packed, step = np.asarray(tokens, "<u4").tobytes(), 4 * block_tokens
    keys = []
    for end in range(step, len(packed) + 1, step):
        key = hashlib.sha256(key + packed[end - step : end]).digest()
        keys.append(key)
    return keys
