"""However a trial ends, it says why and leaves nothing behind."""

import resource
import signal
import socket
import subprocess

import pytest
from support import plans
from support.cli import COMMAND, hooks, processes_in, seatrial, trial, wait_for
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
    assert '"disk" IS STILL APPLIED' in done.stderr


@pytest.mark.parametrize(
    "how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=str
)
def test_a_signal(disk, how):
    def heed_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    command = [*COMMAND, "run", plans.write(disk, plan(ENDLESS)), "--out", disk / "run"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, preexec_fn=heed_signals
    ) as running:
        wait_for((disk / "run/requests/000002.parquet").exists)
        running.stderr.close()  # As when the terminal has gone.
        running.send_signal(how)
    wait_for(lambda: not processes_in(disk))
    assert seatrial("report", disk / "run", "--json").json["verdict"] == "invalid"
    if how == signal.SIGKILL:
        assert seatrial("verify", disk / "run").returncode == 1
    else:
        assert (running.returncode, hooks(disk)) == (3, ["apply", "revert"])
