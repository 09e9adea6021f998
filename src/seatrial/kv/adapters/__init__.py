"""Connects the store to engines."""

import os
from collections.abc import Iterable

from seatrial.errors import BadInput


def tiers(given: Iterable[str] | str | None = None) -> list[str]:
    """Those given, or else those in SEATRIAL_KV_TIERS."""
    given = given or os.environ.get("SEATRIAL_KV_TIERS", "").strip()
    if not given:
        raise BadInput("No KV tiers are set. Set SEATRIAL_KV_TIERS, as in ram=64GB,/nvme/kv=2TB.")
    return given.split(",") if isinstance(given, str) else list(given)
