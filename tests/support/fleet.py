"""Made-up records of a cluster of any size."""

import numpy as np
from msgspec.structs import replace

from seatrial.evidence import requests
from seatrial.evidence.host import Accelerator, Drive, Host, Nic
from seatrial.evidence.probes import ProbeResult
from seatrial.evidence.records import Environment, Evidence, Inspected, Probed, Run, Server, Turn
from seatrial.plan.cluster import rounds, scales
from seatrial.plan.schema import Plan
from support import plans

CARD = Accelerator("X300", 192 * 10**9, "6.2", "Acme", firmware="1.0", ecc_uncorrected=0)
PROBES = {"pool": {"kind": "storage", "path": "/pool"}, "fabric": {"kind": "network"}}


def names(count):
    return [f"gpu-{number:04}" for number in range(count)]


def plan(count, *gates, **more):
    cluster = {"address": "10.0.0.1:6379", "count": count, "shared": ["/pool", "./kv"]}
    found = plans.plan(*gates, candidate={"nodes": "all"}, cluster=cluster) | more
    found["workloads"]["chat"] |= {"requests": 4 * count, "concurrency": count}
    return found


def probe(*require, only=PROBES):
    return {
        "name": "G2",
        "kind": "probe",
        "probes": {it: PROBES[it] for it in only},
        "require": list(require),
    }


def host(name):
    return Host(
        name=name,
        cpu_count=128,
        memory=2 * 10**12,
        accelerators=[replace(CARD, id=str(number)) for number in range(8)],
        nics=[Nic(f"eth{number}", up=True, speed=50e9, mtu=9000) for number in range(8)],
        drives=[Drive(f"nvme{number}", "D7", "A1", 10**13, "pcie") for number in range(8)],
    )


def evidence(content, nodes, *journal, tables=None):
    environment = Environment(
        started="2027-01-01T00:00:00",
        seed=0,
        host=host(nodes[0]),
        versions={},
        nodes=nodes,
        kernels=len(nodes),
    )
    return Evidence(Plan.model_validate(content), environment, list(journal), tables or {})


def inspections(nodes):
    return [Inspected("G1", host(node), node) for node in nodes]


def storage(nodes, rate=lambda node, size: 10e9 / size, late=lambda node: 0, turn=None):
    """An array of 10 GB/s, shared fairly."""
    for size in [len(nodes)] if turn else scales(len(nodes)):
        for node in nodes[:size]:
            values = dict.fromkeys(["read_bandwidth", "write_bandwidth"], rate(node, size))
            result = ProbeResult(
                "fio", values, spans=dict.fromkeys(values, (late(node), late(node) + 5))
            )
            yield Probed(turn or Turn("G2", "recompute"), "pool", result, None, node, size)


def network(nodes, rate=lambda sender, receiver: 50e9):
    for peers in rounds(nodes):
        for node, peer in peers.items():
            result = ProbeResult("iperf3", {"bandwidth": rate(node, peer), "retransmits": 0})
            yield Probed(Turn("G2", "recompute"), "fabric", result, None, node, len(nodes), peer)


def chat(turn, number, count, ttft=lambda sender: 0.2, each=4, **more):
    """A run, and its table. A time of None is a failure."""
    random, rows = np.random.default_rng(number), []
    usual = {
        "input_tokens": 32,
        "asked_input": 32,
        "output_tokens": 3,
        "asked_output": 3,
        "cached_tokens": 0,
    }
    for index in range(each * count):
        took = ttft(sender := index % count)
        took = took and took * random.lognormal(0, 0.02)
        rows.append(
            requests.Request(index, 0.0, took, took + 0.1, [0.05, 0.05], **usual)
            if took
            else requests.Request(index, 0.0, error="cut")
        )
        rows[-1].sender = sender
    run = Run(
        turn=turn,
        workload="chat",
        level=f"c{count}",
        phase="measure",
        number=number,
        planned=len(rows),
        seconds=2,
        server=Server(),
        **more,
    )
    return run, requests.table(rows)
