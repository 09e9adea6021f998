"""A real soak of 30 minutes, and the judging of a made-up one of 72 hours."""

import time
from contextlib import ExitStack

import numpy as np
import psutil
import pyarrow as pa
from support.cli import journal, running, trial, verdict, with_peak_memory
from support.plans import NO_CHANGE, inspect, plan, soak

from seatrial.evidence import requests, telemetry
from seatrial.evidence.records import Environment, Finished, Gauged, Run, Server, Soaked, Turn
from seatrial.evidence.rundir import RunDirectory
from seatrial.measure import host
from seatrial.plan.schema import Plan
from seatrial.trial.loading import GAPS_KEPT_IN_A_CYCLE

MINUTES = 30
CRITERIA = ["memory.leak <= 20 MB", "chat.ttft.p50 drifts <= 5%", "engine.exits == 0"]


def test_thirty_minutes_on_a_sound_engine_and_on_three_broken_ones(new_disk_folder):
    folders = {it: new_disk_folder() for it in ["", "leaks_slowly", "slows_slowly", "crashes_late"]}
    with ExitStack() as stack:
        trials = {}
        for cheat, folder in folders.items():
            gate = soak(
                *CRITERIA, duration=f"{MINUTES}min", workloads=["restore", "chat"], arm="disk"
            )
            env = {"CHEAT": cheat, "CRASH_AFTER": str(MINUTES * 40)}
            content = plan(gate, candidate=NO_CHANGE, env=env, name=cheat or "sound")
            content["workloads"]["chat"] |= {"input_tokens": 300, "requests": 8, "concurrency": 1}
            trials[cheat] = stack.enter_context(running(folder, content))
        memory = []
        for _ in range(MINUTES - 1):
            time.sleep(60)
            memory.append(psutil.Process(trials[""].pid).memory_info().rss / 1e6)
        trials[""].wait(300)

    print(f"\nSeatrial's own memory, by the minute, in MB: {np.round(memory, 1)}")
    failed = {}
    for cheat, folder in folders.items():
        [gate] = verdict(folder)["gates"]
        failed[cheat] = (
            gate["verdict"],
            [it["metric"] for it in gate["results"] if it["verdict"] != "pass"],
        )
        print(
            cheat or "sound",
            len(journal(folder, "gauged")),
            "cycles",
            [(it["metric"], it["value"], it["detail"]) for it in gate["results"]],
        )
    assert failed == {
        "": ("pass", []),
        "leaks_slowly": ("fail", ["memory.leak"]),
        "slows_slowly": ("fail", ["chat.ttft.p50"]),
        "crashes_late": ("fail", ["engine.exits"]),
    }
    assert memory[-1] - memory[4] < 10


def cycle(random, size):
    """What a run of `size` requests, of 200 tokens each, leaves on disk."""
    ttft, zeros = random.lognormal(-1.5, 0.3, size), np.zeros(size, "int32")
    gaps = pa.array(random.lognormal(-3.9, 0.1, GAPS_KEPT_IN_A_CYCLE), "float32")
    offsets = np.linspace(0, len(gaps), size + 1).astype("int32")
    columns = {
        name: random.uniform(0, 0.002, size) for name in ("send_lag", "read_lag", "longest_gap")
    }
    columns |= dict.fromkeys(["reusable", "retries", "cached_tokens", "ttft_lag"], zeros)
    columns |= dict.fromkeys(
        ["asked_input", "input_tokens", "asked_output", "output_tokens"], zeros + 200
    )
    columns |= {"index": np.arange(size), "sent": np.arange(size) / 100, "streamed": zeros == 0}
    columns |= {"ttft": ttft, "answer_ttft": ttft, "latency": ttft + random.normal(4, 0.1, size)}
    columns |= {"gaps": pa.ListArray.from_arrays(offsets, gaps), "error": pa.nulls(size, "string")}
    return pa.table(
        {name: columns.get(name, columns["retries"]) for name in requests.SCHEMA.names}
    ).cast(requests.SCHEMA, safe=False)


def test_72_hours_at_100_requests_a_second_are_judged_and_reported_in_a_minute(
    disk, new_disk_folder
):
    size, seconds, random = 6000, 60, np.random.default_rng(0)
    require = [
        "ttft.p99 <= 2 s",
        "itl.p99 <= 50 ms",
        "throughput drifts <= 5%",
        "ttft.p99 drifts <= 5%",
    ]
    content = plan(
        soak(*require, "throughput.fluctuation <= 5%", *CRITERIA, "faults == 0", duration="72h")
    )
    content["workloads"]["chat"] |= {"requests": size, "concurrency": 400}
    directory = RunDirectory(disk / "run", Plan.model_validate(content))
    directory.begin(
        Environment(started="2027-01-01T00:00:00", seed=0, host=host.inspect(), versions={})
    )
    for number in range(72 * 3600 // seconds):
        directory._began -= seconds
        turn = Turn("G4", "recompute", number)
        run = Run(
            turn=turn,
            workload="chat",
            level="c400",
            phase="measure",
            number=number,
            planned=size,
            seconds=seconds,
            server=Server(),
        )
        directory.record_run(run, cycle(random, size))
        directory.record(Gauged(turn, {"memory.used": 1e10 + random.normal(0, 1e6)}))
    directory.record(Soaked(turn, 72 * 3600, kernel_log_read=True))
    directory.record(Finished("G4"))

    # A second of this machine's real telemetry, for every second of the 72 hours.
    probe = {"name": "G2", "kind": "probe", "require": ["read_bandwidth >= 0"]}
    probe["probes"] = {"it": {"kind": "storage", "path": ".", "size": "8MB", "duration": "3s"}}
    trial(real := new_disk_folder(), plan(inspect(), probe))
    latest = {
        each.source: each
        for each in telemetry.read(real / "run" / telemetry.FOLDER)
        if each.seconds
    }
    (disk / "run" / telemetry.FOLDER).mkdir()
    for second in range(72 * 3600):
        for sample in latest.values():
            sample.at = second
        telemetry.append(disk / "run" / telemetry.FOLDER, list(latest.values()))

    began = time.monotonic()
    said, peak = with_peak_memory("report", disk / "run")
    took = time.monotonic() - began
    print(f"\n{said}\n{(number + 1) * size:,} requests: {took:.0f} s, {peak / 1e9:.2f} GB")
    assert ("PASS" in said, took < 60, peak < 2e9) == (True, True, True)
