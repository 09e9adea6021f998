"""Reads a scratch file with fio."""

import math

from seatrial.errors import BadInput
from seatrial.measure import tools
from seatrial.measure.scratch import Pattern, ScratchFile, Speed
from seatrial.plan.probes.storage import PERCENTILES

_MOST_JOBS = 4  # One core cannot fill a fast array's link.
_WAY_OUT = 'Set "tool" to directio to do without it.'


def read(fio: str, scratch: ScratchFile, seconds: float, pattern: Pattern) -> tuple[Speed, str]:
    """No two jobs read the same block, or one would warm the device's cache for another."""
    blocks = scratch.size // pattern.block
    jobs = math.gcd(pattern.depth, _MOST_JOBS) if blocks >= pattern.depth else 1
    share = blocks // jobs * pattern.block
    if pattern.random:
        # A new order each time, or one pattern would read what the last had just warmed.
        layout = {"rw": "randread", "randrepeat": 0, "offset_increment": share, "size": share}
    else:
        # Interleaved, so that together they move through the file in the order it was written.
        gap = (jobs - 1) * pattern.block
        layout = {"rw": f"read:{gap}" if gap else "read", "offset_increment": pattern.block}
        layout["size"] = share * jobs - gap
    options = {
        "name": "seatrial",
        "filename": scratch.path,
        "allow_file_create": 0,
        "ioengine": "libaio",
        "direct": 1,
        "bs": pattern.block,
        "numjobs": jobs,
        "iodepth": pattern.depth // jobs,
        "runtime": f"{math.ceil(seconds * 1000)}ms",
        "lat_percentiles": 1,
        "percentile_list": ":".join(map(str, PERCENTILES.values())),
        **layout,
    }
    flags = [
        "--output-format=json",
        "--readonly",
        *(f"--{it[0]}={it[1]}" for it in options.items()),
    ]
    printed = tools.run(
        [fio, *flags, "--thread", "--time_based", "--group_reporting"], seconds + 120
    )
    return parse(printed.require("fio", _WAY_OUT)), printed.out


def parse(text: str) -> Speed:
    """The reads of the first group. fio 2 gives sizes in KiB and times in microseconds."""
    try:
        job = tools.json_in(text)["jobs"][0]
        reads = job["read"]
        if job["error"] or not reads["runtime"]:
            raise BadInput(f"fio read nothing, or met error {job['error']}. {_WAY_OUT}")
        modern = "clat_ns" in reads
        kinds = [reads[it] for it in (["lat_ns", "clat_ns"] if modern else ["lat", "clat"])]
        table: dict[str, float] = next((it["percentile"] for it in kinds if "percentile" in it), {})
        latency = {
            name: table[f"{percent:f}"] * (1e-9 if modern else 1e-6)
            for name, percent in PERCENTILES.items()
            if table.get(f"{percent:f}")
        }
        size = round(reads["io_bytes"] * (1.0 if modern else 1024.0))
        return Speed(size, reads["runtime"] / 1000, latency)
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise BadInput(f"fio printed no result that Seatrial can read. {_WAY_OUT}") from error
