"""Made-up records, for testing the judge."""

import re

from seatrial.evidence import requests
from seatrial.evidence.verdict import Estimate, GateVerdict, Result, TrialVerdict, worst
from seatrial.judge import criteria, samples
from seatrial.metrics import LOAD
from seatrial.plan.schema import Plan
from seatrial.plan.targets import targets
from seatrial.units import Unit
from support import plans


def load(ttfts, *, seconds=1.0, at=0.0, **fields):
    """A request for each time to first token. None is one that failed."""
    usual = {"input_tokens": 160, "output_tokens": 3, "cached_tokens": 0, "gaps": [0.01, 0.01]}
    usual |= {"asked_input": 160, "asked_output": 3}
    rows = [
        requests.Request(index, 0.0, error="cut")
        if ttft is None
        else requests.Request(index, 0.0, ttft, ttft + 0.02, **usual | fields)
        for index, ttft in enumerate(ttfts)
    ]
    return samples.of_requests(requests.table(rows), seconds=seconds, at=at)


def runs(*medians):
    return [load([median]) for median in medians]


def target(text):
    gate = (
        plans.soak(text)
        if re.search("drifts|leak|fluct", text)
        else plans.compare(text, workloads=["chat"])
    )
    gate = plans.inspect(text) if text.startswith("accelerators") else gate
    plan = Plan.model_validate(plans.plan(gate))
    return targets(plan, plan.gates[0], text)[0]


def whole_trial(restore="restore.ttft.p50 improves >= 25%", **more):
    """A small plan with every kind of gate, and as many results as a real acceptance has."""
    probe = {"name": "G2 baseline", "kind": "probe"}
    probe["probes"] = {"disk": {"kind": "storage", "path": ".", "size": "32MB", "duration": "1s"}}
    probe["require"] = ["disk.read_bandwidth >= 90% of 10 MB/s"]
    arrival = plans.inspect("cpu.count >= 1", "memory.total >= 1 GB", "kernel.version == *")
    both = {"workloads": ["restore", "chat"]}
    benefit = [restore, "restore.throughput improves >= 29%", "chat.ttft.p50 worsens <= 900 ms"]
    stability = ["chat.error_rate == 0", "restore.c4.error_rate == 0", "engine.exits == 0"]
    content = plans.plan(
        arrival | {"name": "G1 arrival"},
        probe,
        plans.compare(*benefit, name="G3 benefit", pairs=4, **both),
        plans.soak(*stability, name="G4 stability", duration="20s", **both)
        | {"observe": ["chat.throughput drifts <= 5%"]},
        **{"name": "array-acceptance"} | more,
    )
    content["engine"]["start"] = content["engine"]["start"].replace("0.022", "0.011")
    content["workloads"]["restore"] |= {"conversations": 4, "concurrency": [1, 2, 4]}
    content["cost"] = {"currency": "CNY", "electricity": 0, "cards": 8}
    content["cost"]["card"] = {"price": 150_000, "years": 4}
    content["cost"]["arms"] = {
        "recompute": {"price": 1_200_000, "years": 4},
        "disk": {"price": 400_000, "years": 5},
    }
    return content


def gain(metric="restore.ttft.p50", verdict="pass", **more):
    change = Estimate(-0.3, -0.35, -0.26, -0.25, Unit.FRACTION)
    figures = {"value": 1.4, "baseline_value": 2.0, "runs": [1.4, 1.4], "baseline_runs": [2.0, 2.0]}
    words = {"criterion": f"{metric} improves >= 25%", "meaning": LOAD["ttft.p50"].meaning}
    words |= {"detail": criteria.describe(change), "arm": "array", "baseline": "local-nvme"}
    given = figures | words | more
    return Result(metric=metric, unit=Unit.SECONDS, verdict=verdict, change=change, **given)


def gate(results, verdict="pass", name="G3 benefit", **more):
    return GateVerdict(name=name, kind="compare", verdict=verdict, results=results, **more)


def judged(*gates, name="array-acceptance", **more):
    verdict = worst(it.verdict for it in gates if it.verdict)
    given = {"verdict": verdict, "rules": 1, "labels": [], "metrics": {}} | more
    return TrialVerdict(name=name, gates=list(gates), **given)


def crowded(failures):
    """Far more than a sheet holds, with what went wrong at the very end."""
    notes = [f"Note {it}. " + "It goes on. " * 40 for it in range(30)]
    passes = [gain(f"restore.c{it}.ttft.p50") for it in range(100)]
    fails = [gain(f"last.c{it}.ttft.p50", "fail") for it in range(failures)]
    earlier = [gate([gain(baseline_runs=[])], name=f"Gate {it}") for it in range(60)]
    for result in passes + fails:
        result.baseline_runs = []  # Spares a chart of each.
    last = gate(passes + fails, "fail", "最后一关 " * 12, caveats=notes)
    return judged(*earlier, last, name="A very long name 很长的名字 " * 5)
