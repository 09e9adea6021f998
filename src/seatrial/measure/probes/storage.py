"""Bandwidth, IOPS and latency of the storage behind a folder."""

import os
import time
from collections.abc import Iterator

from seatrial import directio, geometry, hub
from seatrial.errors import BadInput
from seatrial.evidence.probes import ColdRead, ProbeResult
from seatrial.measure import devices, fio, tools
from seatrial.measure.probes import Place
from seatrial.measure.scratch import THREADS, Pattern, ScratchFile, require_space
from seatrial.plan.probes.storage import MOST_IN_FLIGHT, Settings

# How many times its own size a device's cache must be outrun by. Reading in the order written
# never hits, while a random read hits as often as the cache is a share of the file.
_IN_ORDER, _AT_RANDOM = 2, 10


def check(settings: Settings, place: Place) -> None:
    if settings.tool == "fio":
        tools.require("fio", "fio", place.env)
    require_space(place.path, _file_size(settings, place))


def _file_size(settings: Settings, place: Place) -> int:
    outrun = _AT_RANDOM if _patterns(settings, place) else _IN_ORDER
    return max(settings.size, outrun * (place.device_cache or 0))


def steps(settings: Settings, place: Place) -> Iterator[ProbeResult | None]:
    """Writes a file of its own, flush included, then reads it round and round in each pattern."""
    check(settings, place)
    backing, patterns = {str(place.path): devices.backing(place.path)}, _patterns(settings, place)
    with ScratchFile(place.path, _file_size(settings, place)) as scratch:
        # Fresh flash writes faster than it ever will again, so only the last pass is timed.
        deadline = time.monotonic() + (settings.precondition or 0)
        while time.monotonic() < deadline:
            scratch.fill()
        yield None
        began = time.monotonic()
        scratch.fill()
        spans = {"write_bandwidth": (began, ended := time.monotonic())}
        values = {"write_bandwidth": scratch.size / (ended - began)}
        tool = None if settings.tool == "directio" else tools.find("fio", place.env)
        tool = tool if scratch.direct else None
        before, total, output = devices.counters(backing, [os.getpid()]), 0, ""
        for at, pattern in {"": Pattern(), **patterns}.items():
            yield None
            if tool:
                speed, printed = fio.read(tool, scratch, settings.duration, pattern)
                output += printed
            else:
                speed = scratch.read(settings.duration, pattern)
            total, ended = total + speed.size, time.monotonic()
            spans[f"{at}read_bandwidth"] = spans[f"{at}read_iops"] = ended - speed.seconds, ended
            values[f"{at}read_bandwidth"] = speed.size / speed.seconds
            if at:
                values[f"{at}read_iops"] = speed.size / pattern.block / speed.seconds
                values |= {f"{at}read_latency.{name}": it for name, it in speed.latency.items()}
        # The kernel adds a child's reads to its parent's once it has been waited for.
        reads = devices.since(before, devices.counters(backing, [os.getpid()]))
        name = "fio" if tool else "directio" if scratch.direct else "directio, buffered"
    notes = []
    if settings.model:
        values["kv.token_rate"] = values["kv.read_iops"] * settings.block_tokens
    if patterns and not tool:
        notes.append("Without fio, Python's threads limit the rate of small reads.")
    if patterns and place.device_cache:
        notes.append("Up to a tenth of the random reads may have come from the device's cache.")
    yield ProbeResult(name, values, ColdRead(str(place.path), total, reads), notes, output, spans)


def _patterns(settings: Settings, place: Place) -> dict[str, Pattern]:
    found = {at: Pattern(*point, random=True) for at, point in settings.sweep().items()}
    if settings.model:
        config = geometry.read(hub.config(settings.model, place.folder))
        block = directio.aligned(
            config.kv_bytes_per_token(settings.kv_dtype) * settings.block_tokens
        )
        if not (depth := min(THREADS, min(MOST_IN_FLIGHT, settings.size) // block)):
            raise BadInput(
                f"A block of {settings.block_tokens} tokens is {block:,} bytes, which is more than "
                "the file's size, or than 1GiB. Raise the size, or lower the block's tokens."
            )
        found["kv."] = Pattern(block, depth, random=True)
    return found
