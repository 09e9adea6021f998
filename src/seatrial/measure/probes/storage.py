"""Sequential bandwidth of the storage behind a folder."""

import os
import time

from seatrial.evidence.probes import ColdRead, ProbeResult
from seatrial.measure import devices
from seatrial.measure.probes import Place
from seatrial.measure.scratch import ScratchFile
from seatrial.plan.probes.storage import Settings


def run(settings: Settings, place: Place) -> ProbeResult:
    """Writes a file of its own once, flush included, then reads it round and round."""
    backing = {str(place.path): devices.backing(place.path)}
    with ScratchFile(place.path, max(settings.size, 2 * (place.device_cache or 0))) as scratch:
        began = time.monotonic()
        scratch.fill()
        values = {"write_bandwidth": scratch.size / (time.monotonic() - began)}
        before = devices.counters(backing, [os.getpid()])
        began = time.monotonic()
        read = scratch.read(settings.duration)
        values["read_bandwidth"] = read / (time.monotonic() - began)
        reads = devices.since(before, devices.counters(backing, [os.getpid()]))
        tool = "directio" if scratch.direct else "directio, buffered"
    return ProbeResult(tool, values, ColdRead(str(place.path), read, reads))
