"""The nodes of a Ray cluster that is already running, each reached through one actor."""

import logging
import os
import re
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import psutil
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import seatrial
from seatrial.errors import BadInput, explain
from seatrial.nodes.fleet import Lost, T

_CONNECT_SECONDS, _START_SECONDS, _PATIENCE = 10, 300, 20
_RAYS_OWN = re.compile(r"OMP_NUM_THREADS|\w*VISIBLE_\w+")


class Resident(Protocol):
    def redact(self, text: str) -> str:
        """Masks the node's own secrets, which the driver does not know."""


@dataclass(frozen=True)
class Member:
    name: str
    address: str
    labels: Mapping[str, str]
    id: str


@contextmanager
def joined(address: str) -> Iterator[list[Member]]:
    """The nodes that are alive. Ray ends their actors when this process does, however it ends."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        # Where nothing listens, Ray itself would go on trying for many minutes.
        parts = urlsplit(f"//{address}")
        with socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS) as link:
            own = link.getsockname()[0]
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, _node_ip_address=own)
    except (OSError, RuntimeError, RayError) as error:
        raise BadInput(
            f"Cannot join Ray at {address}: {explain(error).strip()[:500].rstrip('.')}. "
            "Run Seatrial on a node of a cluster that is up, with that cluster's token."
        ) from error
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its warnings, and stdout is for results.
            yield [_member(node) for node in ray.nodes() if node["Alive"]]
    finally:
        ray.shutdown()


def _member(node: dict[str, Any]) -> Member:
    address, given = node["NodeManagerAddress"], node["NodeName"]
    name = node["NodeManagerHostname"] if given == address else given
    return Member(name, address, node["Labels"], node["NodeID"])


class RayNode:
    def __init__(self, member: Member, resident: Callable[[], Resident]) -> None:
        self.name = member.name
        there = NodeAffinitySchedulingStrategy(member.id, soft=False)
        self._actor = _Actor.options(scheduling_strategy=there).remote()
        self._latest = self._actor.settle.remote(seatrial.__version__, resident).future()

    def await_start(self) -> None:
        try:
            self._latest.result(_START_SECONDS)
        except (RayError, TimeoutError) as error:
            cause = str(error).strip().rpartition("\n")[2] or "no answer"
            raise BadInput(
                f"Seatrial would not start on {self.name}: {cause}. "
                f"Install Seatrial {seatrial.__version__} in the Python that runs Ray there."
            ) from None

    def begin(self, work: Callable[[Any], T]) -> Callable[[], T]:
        abandoned, deadline = self._latest, time.monotonic() + _PATIENCE
        answer = self._latest = self._actor.do.remote(work).future()

        def wait() -> T:
            # A signal left it at work, perhaps on a hung mount, and it must not hold up the
            # others' rollback. Ended, it undoes its own changes.
            if not futures.wait([abandoned], max(0, deadline - time.monotonic())).done:
                ray.kill(self._actor)
                raise Lost(f"{self.name} stopped answering.")
            try:
                result: T | BadInput = answer.result()
            except RayTaskError:
                raise  # A bug of ours, with the node's traceback.
            except RayError as error:
                raise Lost(f"{self.name} stopped answering.") from error
            if isinstance(result, BadInput):
                raise result
            return result

        return wait


class _Host:
    def settle(self, version: str, resident: Callable[[], Resident]) -> None:
        if seatrial.__version__ != version:
            raise BadInput(f"it has {seatrial.__version__}")
        _as_ray_was_started()
        self._resident = resident()

    def do(self, work: Callable[[Any], T]) -> T | BadInput:
        try:
            return work(self._resident)
        except (BadInput, OSError) as error:
            return BadInput(self._resident.redact(explain(error)))


_Actor: Any = ray.remote(num_cpus=0)(_Host)


def _as_ray_was_started() -> None:
    """Ray gives a worker one thread, no cards and a low priority, which an engine would inherit."""
    raylet = psutil.Process(int(os.environ["RAY_RAYLET_PID"]))
    for name in filter(_RAYS_OWN.fullmatch, list(os.environ)):
        del os.environ[name]
    os.environ.update({key: it for key, it in raylet.environ().items() if _RAYS_OWN.fullmatch(key)})
    with suppress(OSError):
        usual = Path(f"/proc/{raylet.pid}/oom_score_adj").read_text()
        Path("/proc/self/oom_score_adj").write_text(usual)
    with suppress(OSError):  # Only root may raise it. Others start Ray with RAY_worker_niceness=0.
        os.setpriority(os.PRIO_PROCESS, 0, raylet.nice())
