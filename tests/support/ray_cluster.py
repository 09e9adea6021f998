"""A real Ray cluster on one machine. Each node has its own network, host name, mounts and
processes, and the switch between them has no route out."""

import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from support.cli import wait_for

NAMES = ["n1", "n2", "n3"]
HEAD = "10.77.0.1:6379"


@contextmanager
def _namespaces(*kinds):
    holder = subprocess.Popen(["unshare", *kinds, "--fork", "--kill-child", "sleep", "infinity"])
    try:
        wait_for(
            lambda: [it for it in psutil.Process(holder.pid).children() if it.name() == "sleep"]
        )
        yield psutil.Process(holder.pid).children()[0]
    finally:
        holder.kill()
        holder.wait()


class Cluster:
    def __init__(self, folder, scratch, stack):
        self.folder, self._scratch, self._stack, self._nodes = folder, scratch, stack, {}
        self._switch = stack.enter_context(_namespaces("--net"))
        self._on_switch("ip link add switch type bridge && ip link set switch up")
        (scratch / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address(it)} {it}\n" for it in NAMES)
        )
        # Without this file, Ray's head asks the clouds' metadata addresses where it is.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = os.environ | {
            "HOME": str(scratch),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "NODE_API_TOKEN": secrets.token_hex(16),
            "RAY_enable_metrics_collection": "0",
            "RAY_health_check_period_ms": "1000",
        }
        for name in ["pool", "own"]:
            (folder / name).mkdir(exist_ok=True)

    def _on_switch(self, line):
        subprocess.run(["nsenter", "-t", str(self._switch.pid), "-n", "sh", "-c", line], check=True)

    def enter(self, name):
        """The start of a command line that runs on that node."""
        state = f"XDG_STATE_HOME={self._scratch / name}"
        return ["nsenter", "-t", str(self._nodes[name].pid), "-n", "-u", "-m", "-p", "env", state]

    def on(self, name, line, **options):
        command = [*self.enter(name), "sh", "-c", line]
        return subprocess.run(command, env=self.env, **{"check": True} | options)

    def own(self, name):
        """What that node sees as ./own."""
        return self.folder / f"own-{name}"

    def boot(self, name):
        kinds = ["--net", "--uts", "--mount", "--pid", "--mount-proc"]
        self._nodes[name] = node = self._stack.enter_context(_namespaces(*kinds))
        port = f"{name}-{secrets.token_hex(2)}"
        self._on_switch(
            f"ip link add {port} type veth peer name eth0 netns {node.pid} && "
            f"ip link set {port} master switch up"
        )
        self.own(name).mkdir(exist_ok=True)
        self.on(
            name,
            f"""set -e; hostname {name}; mount -t sysfs sysfs /sys
            mount --bind {self._scratch}/hosts /etc/hosts
            mount --bind {shlex.quote(str(self.own(name)))} {shlex.quote(str(self.folder / "own"))}
            ip address add {address(name)}/24 dev eth0; ip link set eth0 up; ip link set lo up""",
        )
        self.join(name)

    def join(self, name):
        role = f"--address={HEAD}"
        if name == NAMES[0]:
            role = f"--head --include-dashboard=false --temp-dir={self._scratch}/ray"
        self.on(
            name,
            f"""{Path(sys.executable).with_name("ray")} start {role} --node-ip-address={address(name)} \
              --disable-usage-stats --num-cpus=0 --object-store-memory=100000000 \
              --labels=rack={"b" if name == NAMES[-1] else "a"} >> {self._scratch}/{name}.log 2>&1""",
        )

    def shape(self, name, rate):
        self.on(name, f"tc qdisc replace dev eth0 root tbf rate {rate} burst 256kb latency 50ms")

    def pull_the_plug(self, name):
        self._nodes[name].kill()


def address(name):
    return f"10.77.0.{NAMES.index(name) + 1}"


@contextmanager
def started(folder):
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        cluster = Cluster(folder, Path(scratch), stack)
        for name in NAMES:
            cluster.boot(name)
        yield cluster
