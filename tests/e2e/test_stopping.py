"""However a trial ends, it says why and leaves nothing behind."""

import resource
import signal
import socket
import subprocess

import pytest
from support import exporters, plans
from support.cli import (
    COMMAND,
    has_run,
    hooks,
    journal,
    processes_in,
    running,
    seatrial,
    trial,
    verdict,
    wait_for,
)
from support.plans import CHEAT, compare, inspect, plan, soak

BRIEF = soak("error_rate == 0", duration="0.01s", arm="disk")
ENDLESS = BRIEF | {"duration": "1h"}


def probe(path, size="8MB"):
    probes = {"it": {"kind": "storage", "path": path, "size": size}}
    return {"name": "G2", "kind": "probe", "probes": probes, "require": ["read_bandwidth >= 0"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (plan(compare("restore.tfft.p50 improves >= 25%")), 'Did you mean "restore.ttft.p50"?'),
        (plan(probe("absent"), BRIEF), "absent is not a folder"),
        (plan(probe(".", "900 TB"), BRIEF), "900 TB is needed"),
        (plan(baseline={"storage": ["absent/kv"]}), "absent is not a folder"),
        (plan(tokenizer="./absent"), 'Set "tokenizer"'),
    ],
    ids=["metric", "probe folder", "full disk", "storage folder", "tokenizer"],
)
def test_a_wrong_plan_is_refused_before_anything_starts(disk, content, message):
    done = trial(disk, content)
    assert (done.returncode, hooks(disk), (disk / "run").exists()) == (2, [], False)
    assert done.stderr.startswith(f"{disk}/plan.yaml:")
    assert message in done.stderr


def test_a_busy_port(disk):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = trial(disk, plan(engine={"url": f"http://127.0.0.1:{busy.getsockname()[1]}"}))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "already in use" in done.stderr


def test_evidence_is_never_overwritten(disk):
    assert [trial(disk, plan(inspect())).returncode for _ in range(2)] == [0, 2]
    assert seatrial("verify", disk / "run").returncode == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"engine": {"start": "sleep 99 & echo no such card; exit 7"}},
            "status 7. Its last lines:\n  | no such card",
        ),
        ({"engine": {"start": "echo loading; sleep 99", "ready_timeout": "0.3s"}}, "| loading"),
        ({"candidate": {"apply": "echo apply | tee -a hooks.log; exit 5"}}, "exited with 5"),
        (
            {"candidate": {"apply": "echo apply >> hooks.log; sleep 99"}, "hook_timeout": "0.5s"},
            "took over 500 ms",
        ),
        ({"model": "other"}, 'not "other"'),
        (
            {"gates": [BRIEF | {"workloads": ["restore"]}], "env": {"CHEAT": "cannot_reset"}},
            "without a restart",
        ),
        (
            {"gates": [BRIEF | {"workloads": ["restore"]}], "kv_bytes_per_token": 10**12},
            "Free some space",
        ),
    ],
    ids=[
        "engine exits",
        "engine hangs",
        "apply fails",
        "apply hangs",
        "wrong model",
        "no reset",
        "no room",
    ],
)
def test_a_fault_midway_is_explained_and_undone(disk, changes, message):
    done = trial(disk, plan(BRIEF, **changes))
    assert (done.returncode, done.json["verdict"], hooks(disk)) == (
        2,
        "invalid",
        ["apply", "revert"],
    )
    assert message in done.stderr


def test_a_disk_that_fills_during_the_trial(disk):
    def cap_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    path = plans.write(disk, plan(ENDLESS, env={"SEATRIAL_KV_TIERS": ""}))
    done = seatrial("run", path, "--out", disk / "run", preexec_fn=cap_files)
    assert (done.returncode, hooks(disk), processes_in(disk)) == (2, ["apply", "revert"], [])
    assert done.stderr.endswith("journal.jsonl: File too large.\n")


def test_every_process_of_the_engine_is_stopped(disk):
    start = f"sleep 99 & setsid sleep 99 & {CHEAT}"
    assert (
        trial(
            disk, plan(BRIEF, engine={"start": start, "stop": "echo stop >> hooks.log"})
        ).returncode
        == 0
    )
    assert hooks(disk) == ["apply", "stop", "revert"]


def test_an_engine_that_daemonises_is_followed_and_stopped(disk):
    assert (
        trial(
            disk, plan(BRIEF, engine={"start": f"setsid -f {CHEAT.removeprefix('exec ')}"})
        ).returncode
        == 0
    )


def test_keep_ends_on_the_arm_that_passed_though_the_baseline_ran_last(disk):
    gate = compare("chat.error_rate == 0", pairs=2, workloads=["chat"])
    assert (trial(disk, plan(gate), "--keep").returncode, hooks(disk)[-1]) == (0, "apply")
    assert seatrial("recover").stdout == "Nothing was left applied.\n"


def test_keep_leaves_a_passing_arm_applied(disk):
    assert (trial(disk, plan(BRIEF), "--keep").returncode, hooks(disk)) == (0, ["apply"])


def test_a_change_already_in_place_is_neither_applied_nor_reverted(disk):
    assert (trial(disk, plan(BRIEF, candidate={"check": "true"})).returncode, hooks(disk)) == (
        0,
        [],
    )


def test_a_revert_that_fails_is_loud_and_no_pass(disk):
    done = trial(disk, plan(BRIEF, candidate={"revert": "echo busy; exit 1"}))
    assert (done.returncode, done.json["verdict"]) == (3, "invalid")
    assert 'ARM "DISK" IS STILL IN FORCE' in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_a_signal(disk, how):
    with running(disk, plan(ENDLESS)) as process:
        wait_for(has_run(disk, 2))
        process.send_signal(how)
    assert (process.returncode, hooks(disk), processes_in(disk)) == (3, ["apply", "revert"], [])
    assert how.name in verdict(disk)["gates"][0]["checks"][0]["detail"]


def test_a_lost_terminal_does_not_stop_the_rollback(disk):
    command = [*COMMAND, "run", plans.write(disk, plan(ENDLESS)), "--out", disk / "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        wait_for(has_run(disk, 1))
        process.stdout.close()
        process.terminate()
    assert (hooks(disk), verdict(disk)["verdict"]) == (["apply", "revert"], "invalid")


def test_a_check_that_cannot_run_changes_nothing(disk):
    done = trial(disk, plan(BRIEF, candidate={"check": "no-such-command"}))
    assert (done.returncode, hooks(disk)) == (2, [])


def test_a_hot_card_trips_a_live_limit(disk):
    page = 'DCGM_FI_DEV_GPU_TEMP{gpu="0"} 97\n'
    with exporters.serving({"/metrics": lambda: page}) as url:
        content = plan(ENDLESS, telemetry={"prometheus": {"cards": f"{url}/metrics"}})
        done = trial(disk, content | {"limits": ["accelerators.temperature <= 90 C"]})
    assert (done.returncode, "tripped at 97" in done.stderr) == (1, True)


def test_a_revert_that_does_nothing_is_caught_by_the_check(disk):
    done = trial(disk, plan(BRIEF, candidate={"check": "test -f on", "apply": "touch on"}))
    assert (done.returncode, '"check" still holds' in done.stderr) == (3, True)


def test_diagnostics_come_before_the_revert_and_a_health_check_after(disk):
    gate = compare(
        "chat.ttft.p50 worsens <= 1 s", "chat.requests.ok > 99", pairs=1, workloads=["chat"]
    )
    done = trial(disk, plan(gate, diagnostics={"array": "echo capture | tee -a hooks.log"}))
    assert (done.returncode, hooks(disk)) == (1, ["apply", "capture", "revert"])
    assert (disk / "run/diagnostics/array.txt").read_text() == "capture\n"
    assert [step["action"] for step in journal(disk, "step")][-4:] == [
        "revert",
        "start",
        "healthy",
        "stopped",
    ]


def test_a_baseline_that_does_not_come_back_is_loud(disk):
    gate = compare("chat.requests.ok > 99", pairs=1, workloads=["chat"])
    start = f"test -f broken && exit 4; {CHEAT}"
    done = trial(disk, plan(gate, engine={"start": start}, candidate={"revert": "touch broken"}))
    assert (done.returncode, "BASELINE WAS NOT SEEN TO BE HEALTHY" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("cheat", "limit"), [("drops_requests", "error_rate <= 10%"), ("hangs", "ttft.p99 <= 1 s")]
)
def test_a_live_limit_stops_a_run_under_way(disk, cheat, limit):
    content = plan(
        ENDLESS | {"require": ["error_rate <= 99%"]}, env={"CHEAT": cheat}, limits=[limit]
    )
    content["workloads"]["chat"] |= {"requests": 1_000_000, "concurrency": 4}
    done = trial(disk, content)
    assert (done.returncode, hooks(disk)) == (1, ["apply", "revert"])
    assert f'"{limit}" tripped' in done.json["gates"][0]["results"][0]["detail"]
