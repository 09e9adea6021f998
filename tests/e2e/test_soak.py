import shlex
import signal
import sys
import time

import pytest
from support import exporters
from support.cli import has_run, hooks, journal, running, trial, verdict, wait_for
from support.plans import CHEAT, plan, soak


def with_kernel_log(path):
    return patched(
        f"from seatrial.measure import kernel_log as log; log.KMSG = log.Path({str(path)!r})"
    )


@pytest.mark.parametrize(
    ("cheat", "criterion"),
    [("leaks", "memory.leak <= 20 MB"), ("slows_down", "chat.ttft.p50 drifts <= 10%")],
)
def test_a_planted_fault_fails(disk, cheat, criterion):
    done = trial(disk, plan(soak(criterion, duration="3s", arm="disk"), env={"CHEAT": cheat}))
    assert (done.returncode, done.json["gates"][0]["results"][0]["verdict"]) == (1, "fail")


def test_a_steady_engine_passes(disk):
    criteria = [
        "memory.leak <= 20 MB",
        "ttft.p50 drifts <= 60%",
        "throughput.fluctuation <= 60%",
    ]
    assert trial(disk, plan(soak(*criteria, "stall.max <= 5 s", duration="3s"))).returncode == 0


@pytest.mark.parametrize(
    ("line", "duration", "criterion"),
    [
        ("Out of memory: Killed process 7", "1h", "error_rate == 0"),
        ("nvme nvme1: Reconnecting", "2s", "faults == 0"),
    ],
    ids=["hard", "soft"],
)
def test_a_kernel_fault(disk, line, duration, criterion):
    (log := disk / "kmsg").write_text("3,1,1,-;an error from before the soak\n")
    with running(
        disk, plan(soak(criterion, duration=duration)), command=with_kernel_log(log)
    ) as process:
        wait_for(has_run(disk, 1))
        with log.open("a") as file:
            file.write(f"4,2,2,-;{line}\n")
    [result] = verdict(disk)["gates"][0]["results"]
    assert (process.returncode, result["value"], line in result["detail"]) == (1, 1, True)


def test_faults_cannot_be_required_without_the_kernel_log(disk):
    with running(
        disk, plan(soak("faults == 0")), command=with_kernel_log(disk / "absent")
    ) as process:
        pass
    assert (process.returncode, (disk / "run").exists()) == (2, False)


def test_planned_faults_are_undone_and_timed(disk):
    (log := disk / "kmsg").write_text("")
    drop = "echo drop >> hooks.log; echo '4,2,2,-;nvme nvme1: Reconnecting' >> kmsg"
    disruptions = {
        "path": {"every": "0.9s", "apply": drop, "revert": "echo mend >> hooks.log"},
        "engine": {"every": "0.9s", "restart": True},
    }
    gate = soak("faults == 0", "recovery.time <= 10 ms", disruptions=disruptions)
    with running(disk, plan(gate), command=with_kernel_log(log)):
        pass
    assert [it["verdict"] for it in verdict(disk)["gates"][0]["results"]] == ["pass", "fail"]
    assert (hooks(disk)[:2], hooks(disk)[-1]) == (["drop", "mend"], "mend")
    assert journal(disk, "fault")[0]["planned"]


def test_an_engine_that_never_recovers_fails(disk):
    kill = {"every": "0.1s", "apply": "kill -9 $(cat engine.pid)", "timeout": "0.5s"}
    content = plan(soak("error_rate == 0", disruptions={"kill": kill}))
    content["engine"]["start"] = f"echo $$ > engine.pid; {content['engine']['start']}"
    done = trial(disk, content)
    assert (done.returncode, "did not recover" in done.stderr) == (1, True)


def test_a_crash_that_a_supervisor_hides(disk):
    """It is killed and back between two runs, so no request fails."""
    serve = f"sh -c {shlex.quote(f'echo $$ > engine.pid; {CHEAT}')} 2>> serve.log"
    crash = ": > serve.log; kill -9 $(cat engine.pid); until grep -q Serving serve.log; do sleep 0.1; done; sleep 1"
    gate = soak("engine.exits == 0", duration="1h", workloads=["restore"])
    done = trial(disk, plan(gate, engine={"start": f"while :; do {serve}; done", "reset": crash}))
    assert (done.returncode, "something else restarted it" in done.stderr) == (1, True)


def test_a_gap_is_not_continuous_hours(disk):
    with running(disk, plan(soak("error_rate == 0", duration="2s", max_gap="1s"))) as process:
        wait_for(has_run(disk, 1))
        process.send_signal(signal.SIGSTOP)
        time.sleep(2.2)
        process.send_signal(signal.SIGCONT)
    assert (process.returncode, journal(disk, "gap")[0]["seconds"] > 2) == (3, True)
    assert "was not continuous" in verdict(disk)["gates"][0]["checks"][-1]["detail"]


def test_a_value_that_cannot_be_read_stops_the_soak_at_once(disk):
    gate = soak("chat.hit_rate <= 50%", duration="1h", arm="disk")
    done = trial(disk, plan(gate, env={"CHEAT": "hides_hits"}))
    assert (done.returncode, "could not be read" in done.stderr) == (3, True)


def patched(setup):
    return [sys.executable, "-c", f"{setup}; from seatrial.cli.app import main; main()"]


def test_an_uncorrectable_ecc_error_on_an_emulated_card(disk):
    setup = "import itertools; from seatrial.measure import host; errors = itertools.count(); "
    setup += "host.readings = lambda: {'accelerators.ecc_uncorrected': next(errors)}"
    with running(disk, plan(soak("error_rate == 0")), command=patched(setup)) as process:
        pass
    assert (process.returncode, journal(disk, "fault")[0]["kind"]) == (1, "ecc")


def test_a_live_limit_that_telemetry_never_feeds_is_invalid(disk):
    with exporters.serving({"/metrics": lambda: "up 1\n"}) as url:
        content = plan(soak("error_rate == 0"), telemetry={"prometheus": {"it": f"{url}/metrics"}})
        content["limits"] = ["accelerators.temperature <= 90 C"]
        setup = "from seatrial.trial import watch; watch._BLIND_SECONDS = 0; "
        setup += "from seatrial.trial import monitor; monitor.latest = lambda *_: {}"
        with running(disk, content, command=patched(setup)) as process:
            pass
    assert (process.returncode, "protects nothing" in journal(disk, "halted")[0]["reason"]) == (
        3,
        True,
    )


def test_an_engine_that_does_not_come_back_from_a_restart_fails(disk):
    gate = soak("error_rate == 0", disruptions={"engine": {"every": "0.1s", "restart": True}})
    start = f"test -f once && exit 4; touch once; {CHEAT}"
    done = trial(disk, plan(gate, engine={"start": start}))
    assert (done.returncode, "would not start" in journal(disk, "fault")[0]["detail"]) == (1, True)
