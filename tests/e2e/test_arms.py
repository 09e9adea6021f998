"""Comparisons beyond two plain arms, and the traps that lie in time."""

import os
import signal
import time
from functools import partial

import pytest
from support import plans
from support.cli import hooks, journal, running, seatrial, serving, trial, verdict
from support.plans import SERVE, compare, inspect, plan, soak

from seatrial.measure.load import endpoint


def chat(*require, **more):
    return compare(*require, workloads=["chat"], **more)


def test_a_rejected_arm_is_left_out_of_all_that_follows(disk):
    def arm(name):
        undo = {"apply": f"echo +{name}$A >> hooks.log", "revert": f"echo -{name} >> hooks.log"}
        return undo | {"env": {name.upper(): "!"}}

    gate = chat(
        "error_rate == 0", pairs=1, on_failure="continue", require_for={"a": ["requests.ok > 99"]}
    )
    content = plan(
        gate,
        soak("error_rate == 0", duration="1ms"),
        arms={"base": {}, "a": arm("a"), "b": arm("b")},
    )
    done = trial(disk, content)
    assert (done.returncode, done.json["gates"][0]["rejected"]) == (0, ["a"])
    assert hooks(disk) == ["+a!", "-a", "+b", "-b"]
    assert journal(disk, "soaked")[0]["turn"]["arm"] == "b"
    assert 'went on without "a", which did not pass' in seatrial("verify", disk / "run").stdout


def test_a_machine_that_warms_up_gives_the_later_arm_nothing(disk):
    """In the order A A B B, the identical second arm would gain over a third."""
    content = plan(
        chat("ttft.p50 improves >= 10%", pairs=4), baseline={"env": {"CHEAT": "warms_up"}}
    )
    done = trial(disk, content)
    assert done.json["verdict"] in ("fail", "inconclusive")


def test_a_pause_in_the_server_is_charged_to_every_request_that_was_due(disk):
    content = plan(
        chat("ttft.p50 <= 150 ms", pairs=2), env={"CHEAT": "pauses", "SEATRIAL_KV_TIERS": ""}
    )
    content["workloads"]["chat"] |= {
        "concurrency": [],
        "rate": 20,
        "requests": 20,
        "input_tokens": 16,
    }
    done = trial(disk, content)
    assert (done.returncode != 0, done.json["metrics"]["chat.ttft.p50"] > 0.3) == (True, True)


def test_a_client_that_lags_is_invalid(disk):
    with running(disk, plan(soak("ttft.p50 <= 10 s"))) as process:
        while process.poll() is None and not journal(disk, "soaked"):
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.15 * bool(journal(disk, "step")))
            process.send_signal(signal.SIGCONT)
            time.sleep(0.02)
    broken = [it["name"] for it in verdict(disk)["gates"][0]["checks"] if not it["holds"]]
    assert (process.returncode, broken) == (3, ["The client kept up"])


def test_an_a_a_run_measures_the_noise_for_a_dry_run(disk):
    content = plan(inspect(), chat("ttft.p50 improves >= 25%"), kv_bytes_per_token=1000)
    dry = seatrial("run", plans.write(disk, content), "--dry-run")
    assert (dry.returncode, hooks(disk)) == (0, [])
    for text in [
        "apply of arm 'disk': 'echo apply >> hooks.log",
        "AB BA AB",
        "within 8.79%",
        "a guess",
        "writes about 384 kB",
    ]:
        assert text in dry.stdout

    done = trial(disk, content, "--aa")
    assert (done.returncode, done.json["verdict"], hooks(disk)) == (0, "inconclusive", [])
    assert 0 < done.json["metrics"]["chat.ttft.p50.noise"] < 1
    assert "as last measured" in seatrial("run", disk / "plan.yaml", "--dry-run").stdout


def test_a_background_workload_runs_beside_the_judged_one(disk):
    content = plan(soak("error_rate == 0", duration="1ms"))
    content["workloads"]["noise"] = content["workloads"]["chat"] | {"requests": 1, "concurrency": 1}
    content["workloads"]["chat"] |= {"background": "noise", "requests": 12}
    assert trial(disk, content).returncode == 0
    assert journal(disk, "run")[0]["background"][0] > 0


def test_a_restore_can_fill_on_one_instance_and_wake_on_another(disk):
    with (
        serving(*SERVE.split(), cwd=disk) as (one, _),
        serving(*SERVE.split(), "--dtype", "fp8", cwd=disk) as (two, _),
    ):
        content = plan(
            soak("error_rate == 0", duration="1ms", workloads=["restore"]), arms={"only": {}}
        )
        content["engine"] = {"url": [one, two]}
        content["workloads"]["restore"] |= {"fill_on": one, "wake_on": two, "warm": False}
        assert seatrial("run", plans.write(disk, content), "--out", disk / "run").returncode == 0
        assert [output_tokens(url) for url in (one, two)] == [2 + 2, 2 + 6]


def output_tokens(url):
    text = endpoint.call(endpoint.Endpoint.of(url), "GET", "/metrics", 5)[1].decode()
    return float(text.partition('seatrial_tokens_total{kind="output"} ')[2].split()[0])


def test_the_engines_start_is_timed_with_its_model_cold(disk):
    (disk / "model").mkdir()
    (disk / "model/weights.safetensors").write_bytes(b"x" * (64 << 20))
    gate = {"name": "G2", "kind": "probe", "probes": {"start": {"kind": "engine", "path": "model"}}}
    content = plan(gate | {"require": ["ready_time <= 1 min"]})
    reading = plan(content["gates"][0], engine={"start": f"cat model/* > /dev/null; {plans.CHEAT}"})
    assert trial(disk, reading).returncode == 0
    assert seatrial("run", plans.write(disk, content), "--out", disk / "unread").returncode == 3


def test_both_sides_sign_the_plan_first_and_another_reproduces_the_trial(disk, new_disk_folder):
    probes = {
        "it": {"kind": "storage", "path": ".", "size": "2MB", "duration": "10ms", "arm": "disk"}
    }
    content = plan(
        {"name": "G2", "kind": "probe", "probes": probes, "require": ["read_bandwidth >= 0"]}
    )
    signer = seatrial("sign", plans.write(disk, content), "--json").json["signer"]
    assert "changed since it was signed" in trial(disk, content | {"hook_timeout": "9s"}).stderr
    assert trial(disk, content).returncode == 0
    assert seatrial("verify", disk / "run", "--plan-signer", signer).returncode == 0
    assert seatrial("verify", disk / "run", "--plan-signer", "ab" * 32).returncode == 1

    elsewhere = new_disk_folder()
    declined = seatrial("reproduce", disk / "run", cwd=elsewhere, input="\n")
    assert (declined.returncode, hooks(elsewhere)) == (2, [])
    assert "apply of arm 'disk': 'echo apply >> hooks.log'" in declined.stderr
    done = seatrial("reproduce", disk / "run", cwd=elsewhere, input="y\n")
    assert (done.returncode, hooks(elsewhere)) == (0, ["apply", "revert"])
    assert done.stdout.endswith("The environment is the same.\nThe results agree.\n")


def test_a_reproduction_that_disagrees_says_how(disk):
    if (cores := len(os.sched_getaffinity(0))) < 2:
        pytest.skip("needs two cores")
    assert trial(disk, plan(inspect(f"cpu.count == {cores}"))).returncode == 0
    one_core = partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])
    done = seatrial("reproduce", disk / "run", "--yes", "--json", cwd=disk, preexec_fn=one_core)
    assert (done.returncode, done.json["disagreements"][0]) == (1, "G1: pass then, fail now")
    assert done.json["environment"] == [f"host.cpu_count: {cores} then, 1 now"]
