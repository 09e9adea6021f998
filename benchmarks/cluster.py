"""What each node costs the driver. Many real Ray actors share this machine, so the figure is the
driver's own CPU time, and not how long a call took."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from seatrial.evidence import requests
from seatrial.measure.load.crew import News
from seatrial.nodes import Fleet, ray
from seatrial.trial.station import Station

SIZES, ROUNDS, PORT = (4, 32), 200, 6379
# While load runs: requests are heard, and the engine, kernel log and telemetry looked at.
NEWS_A_SECOND, OTHERS_A_SECOND = 4, 2.7


def news(_):
    rows = [requests.Request(n, 0.0, 0.1, 4.0, [0.02] * 200) for n in range(3)]
    return News(requests.table(rows), 0.0, False, False, [])


def cpu(call):
    call()
    began = time.process_time()
    for _ in range(ROUNDS):
        call()
    return (time.process_time() - began) / ROUNDS


def measure():
    found = []
    with ray.joined(f"127.0.0.1:{PORT}") as [member]:
        nodes = []
        for size in SIZES:
            while len(nodes) < size:
                nodes.append(ray.RayNode(member, partial(Station, str(len(nodes)))))
                nodes[-1].name = str(len(nodes))
                nodes[-1].await_start()
            fleet = Fleet(nodes)
            calls = cpu(partial(fleet.call, time.monotonic)), cpu(partial(fleet.ask, news))
            found.append((*calls, psutil.Process().memory_info().rss))
    plain, loaded, memory = (
        (big - small) / (SIZES[1] - SIZES[0]) for small, big in zip(*found, strict=True)
    )
    share = NEWS_A_SECOND * loaded + OTHERS_A_SECOND * plain
    print(
        f"A call costs the driver {plain * 1e6:.0f} µs a node, "
        f"or {loaded * 1e6:.0f} µs with three requests' records."
    )
    print(
        f"Under load a node costs {share:.2%} of a core and {memory / 1e3:.0f} kB: "
        f"one core serves {1 / share:.0f} nodes at full rate."
    )


def inside():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    options = f"--head --node-ip-address=127.0.0.1 --port={PORT} --temp-dir={Path.home()}"
    options += " --include-dashboard=false --num-cpus=0"
    command = [Path(sys.executable).with_name("ray"), "start", *options.split()]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    measure()


def main():
    """In namespaces that have no route out, and whose processes end with it."""
    alone = "unshare --map-root-user --net --pid --fork --mount-proc --kill-child"
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # No look-up of cloud metadata.
        env = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
        env |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [*alone.split(), sys.executable, __file__, "inside"]
        sys.exit(subprocess.run(command, env=os.environ | env).returncode)


if __name__ == "__main__":
    inside() if sys.argv[1:] else main()
