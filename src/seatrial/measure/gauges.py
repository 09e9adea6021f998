"""What a soak reads at the end of each cycle."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from seatrial.measure import host


def read(pids: Iterable[int] | None) -> dict[str, float]:
    """Memory is that of the given processes or, where they are not known, the whole host's."""
    if pids is None:
        used = psutil.virtual_memory().used + psutil.swap_memory().used
    else:
        used = 0
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                used += psutil.Process(pid).memory_info().rss
    return {"memory.used": used} | host.readings()
