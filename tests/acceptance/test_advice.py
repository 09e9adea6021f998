"""Four bottlenecks planted in real trials on the emulated engine, and power from a real command."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import plans
from support.cli import COMMAND, processes_in, running, seatrial, trial, verdict

CAPPED = Path(plans.__file__).with_name("capped-disks")
FAST = "serve --emulated --model tiny.json --name tiny --tflops 20 --memory-bandwidth 200GB/s"
PROBE = {
    "name": "G2",
    "kind": "probe",
    "probes": {"disk": {"kind": "storage", "path": ".", "size": "48MB", "duration": "3s"}},
    "require": ["read_bandwidth >= 1 MB/s"],
}


def fast(*gates, **more):
    return plans.plan(*gates, engine={"start": plans.CHEAT.replace(plans.SERVE, FAST)}, **more)


def advice(folder):
    found = verdict(folder)["advice"]
    print(json.dumps(found, indent=1, ensure_ascii=False))
    assert seatrial("verify", folder / "run").returncode == 0
    return found


def share(found, arm, *parts):
    [split] = [it for it in found["splits"] if it["arm"] == arm]
    assert sum(split["parts"].values()) == pytest.approx(split["ttft"])
    return sum(split["parts"][part] for part in parts) / split["ttft"]


@pytest.mark.skipif(os.geteuid() != 0, reason="capping a disk needs root")
def test_a_capped_disk_is_named_first(disk):
    content = fast(PROBE, plans.compare(pairs=2))
    content["workloads"]["restore"] |= {"conversations": 3, "input_tokens": 3000, "warm": False}
    plans.write(disk, content)
    script = 'cp plan.yaml tiny.json "$DISK1" && exec "$@" run "$DISK1/plan.yaml" --out run'
    subprocess.run(
        [CAPPED, "15", "--", "sh", "-c", script, "-", *COMMAND],
        cwd=disk,
        env=os.environ | {"DISK_GB": "1"},
        timeout=600,
    )
    found = advice(disk)
    assert (found["findings"][0]["rule"], found["findings"][0]["arm"]) == ("storage-bound", "disk")
    assert share(found, "disk", "storage") > 0.6


def test_slow_compute_is_named_first(disk):
    content = plans.plan(
        PROBE, plans.compare("ttft.p50 worsens <= 50%", pairs=2, workloads=["chat"])
    )
    content["workloads"]["chat"] |= {"requests": 6, "concurrency": 3, "input_tokens": 600}
    trial(disk, content)
    found = advice(disk)
    assert [it["rule"] for it in found["findings"]] == ["compute-bound", "no-more-reuse"]
    assert share(found, "disk", "compute", "queue") > 0.8
    assert found["layout"]["kind"] == "none"


@pytest.mark.parametrize(("tier", "too_small"), [("ram=1MB", True), ("ram=200MB", False)])
def test_too_small_a_cache_is_named_first_and_a_large_one_is_not(disk, tier, too_small):
    content = plans.plan(
        plans.soak("error_rate == 0", arm="disk"),
        env={"SEATRIAL_KV_TIERS": tier},
        candidate={"storage": None},
    )
    shape = {"input_tokens": 640, "hit_rate": 0.9, "prefixes": 3}
    content["workloads"]["chat"] |= {"requests": 24, "concurrency": 1, **shape}
    trial(disk, content)
    rules = [it["rule"] for it in advice(disk)["findings"]]
    assert (rules[0] == "cache-too-small", "cache-too-small" in rules) == (too_small, too_small)


def test_an_overloaded_client_is_named_first(disk):
    """The client gets a tenth of the time, as on a machine with far too much else to do."""
    content = fast(plans.soak("ttft.p50 <= 10 s"))
    content["workloads"]["chat"] |= {"requests": 300, "concurrency": [], "rate": 50}
    with running(disk, content) as process:
        while process.poll() is None:
            time.sleep(0.05)
            if processes_in(disk) and not (disk / "run/requests").exists():
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.45)
                process.send_signal(signal.SIGCONT)
    assert verdict(disk)["verdict"] == "invalid"
    assert advice(disk)["findings"][0]["rule"] == "client-overloaded"


def metered(command, *require):
    content = plans.plan(
        plans.compare(*require, pairs=2, workloads=["chat"]),
        telemetry={"power": {"command": command, "covers": "a script that stands for a meter"}},
        cost={
            "currency": "EUR",
            "electricity": 0.5,
            "arms": {"recompute": {"price": 87600, "years": 1}, "disk": {"on_demand": 3}},
        },
    )
    content["workloads"]["chat"] |= {
        "requests": 40,
        "concurrency": [],
        "rate": 2,
        "burstiness": 1000,
    }
    return content


def test_cost_and_energy_are_judged_from_a_meter_and_verify(disk):
    done = trial(disk, metered("echo 2000", "energy.per_request <= 1500 J", "cost.per_hour <= 15"))
    found = done.json["metrics"]
    assert done.json["verdict"] == "pass"
    # 87,600 a year is 10 an hour, 2 kW at 0.5 is 1, and the disk adds 3.
    assert (found["recompute.chat.cost.per_hour"], found["disk.chat.cost.per_hour"]) == (
        pytest.approx((11, 14))
    )
    assert found["chat.energy.per_request"] == pytest.approx(2000 / found["chat.request_rate"])
    assert "stands for a meter" in " ".join(done.json["gates"][0]["caveats"])
    assert seatrial("verify", disk / "run").returncode == 0


def test_a_meter_that_gives_nothing_is_refused_before_the_first_gate(disk):
    done = trial(disk, metered("echo 0", "energy.per_request <= 1500 J"))
    assert (done.returncode, (disk / "run/requests").exists()) == (2, False)
    assert "needs meter.power, which is not read. meter: the command gave no" in done.stderr


def test_a_soak_whose_runs_are_too_short_to_meter_stops_after_one_cycle(disk):
    content = metered("echo 2000", "error_rate == 0")
    content["workloads"]["chat"]["requests"] = 2
    content["gates"] = [plans.soak("energy.per_request <= 1 kWh", duration="1h")]
    done = trial(disk, content)
    assert (done.json["verdict"], "three times within a run" in done.stderr) == ("invalid", True)
