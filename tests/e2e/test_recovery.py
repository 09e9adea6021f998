"""After kill -9: recovery, resuming, and the record of attempts."""

import pytest
from support import plans
from support.cli import has_run, hooks, journal, processes_in, running, seatrial, trial, wait_for
from support.plans import NO_CHANGE, inspect, plan, soak

SHORT = soak("error_rate == 0", duration="1s", arm="disk")


def kill(folder, content):
    with running(folder, content) as process:
        wait_for(has_run(folder, 2))
        process.kill()
    assert hooks(folder) == ["apply"]


def test_recover_undoes_what_was_left_and_other_plans_wait_for_it(disk, new_disk_folder):
    kill(disk, plan(SHORT, engine={"stop": "echo stop >> hooks.log"}))
    assert seatrial("report", disk / "run", "--json").json["verdict"] == "invalid"
    assert seatrial("verify", disk / "run").returncode == 1
    other = trial(new_disk_folder(), plan(inspect()))
    assert (other.returncode, "Run `seatrial recover`" in other.stderr) == (2, True)
    assert seatrial("recover").returncode == 0
    assert (hooks(disk), processes_in(disk)) == (["apply", "stop", "revert"], [])
    assert seatrial("recover", "--json").json["metrics"]["changes.found"] == 0


def test_resume_keeps_finished_gates_and_starts_a_soak_afresh(disk):
    kill(disk, content := plan(inspect(), SHORT))
    with (disk / "run/journal.jsonl").open("a") as torn:
        torn.write('{"type":"run","at":')
    before = (disk / "run/journal.jsonl").read_text().rpartition("\n")[0]

    done = seatrial("run", disk / "plan.yaml", "--resume", "--json")
    assert (done.returncode, hooks(disk)) == (0, ["apply", "revert"] * 2)
    assert (disk / "run/journal.jsonl").read_text().startswith(before)
    assert len(journal(disk, "inspected")) == 1
    [resumed], [soaked] = journal(disk, "resumed"), journal(disk, "soaked")
    assert soaked["at"] - resumed["at"] > soaked["seconds"] >= 1
    assert done.json["metrics"]["chat.requests.ok"] == 4 * (soaked["turn"]["round"] + 1)
    assert "interrupted once" in done.json["history"][0]
    assert seatrial("verify", disk / "run").returncode == 0

    assert "nothing to resume" in trial(disk, content, "--resume").stderr
    assert "plan has changed" in trial(disk, plan(inspect()), "--resume").stderr


def test_a_failed_gate_cannot_be_resumed_and_a_retry_shows_it(disk):
    failing = plan(inspect("cpu.count >= 9999"))
    assert trial(disk, failing).returncode == 1
    assert "has its verdict, which stands" in trial(disk, failing, "--resume").stderr
    done = seatrial("run", plans.write(disk, plan(inspect())), "--out", disk / "again")
    said = "This is attempt 2 under this name. Before it: 1 fail (1 with a different plan)."
    assert (done.returncode, said in done.stdout) == (0, True)
    assert said in (disk / "again/report.html").read_text()


def test_a_live_trial_keeps_its_machine_and_its_changes(disk, new_disk_folder):
    with running(disk, plan(SHORT | {"duration": "1h"})) as process:
        wait_for(has_run(disk, 1))
        second = trial(new_disk_folder(), plan(inspect(), candidate=NO_CHANGE))
        assert (second.returncode, "running on this machine" in second.stderr) == (2, True)
        assert (seatrial("recover").returncode, hooks(disk)) == (0, ["apply"])
        process.terminate()


def test_trials_that_change_nothing_share_a_machine_but_no_folder(disk, new_disk_folder):
    with running(disk, plan(SHORT | {"duration": "1h"}, candidate=NO_CHANGE)) as process:
        wait_for(has_run(disk, 1))
        assert trial(new_disk_folder(), plan(inspect(), candidate=NO_CHANGE)).returncode == 0
        disrupted = SHORT | {"disruptions": {"path": {"every": "0.5s", "apply": "true"}}}
        for content in plan(inspect()), plan(disrupted, candidate=NO_CHANGE):
            changing = trial(new_disk_folder(), content)
            assert (changing.returncode, "running on this machine" in changing.stderr) == (2, True)
        inside = seatrial("run", disk / "plan.yaml", "--out", disk / "run", "--resume")
        assert (inside.returncode, "Change --out" in inside.stderr) == (2, True)
        process.terminate()


@pytest.mark.parametrize("options", [[], ["--forget"]])
def test_a_revert_that_failed_stays_owed(disk, options):
    revert = "test -f fixed && echo revert >> hooks.log"
    assert (
        trial(disk, plan(SHORT | {"duration": "1ms"}, candidate={"revert": revert})).returncode == 3
    )
    assert seatrial("recover").returncode == 1
    (disk / "fixed").touch()
    assert seatrial("recover", *options).returncode == 0
    assert hooks(disk) == ["apply"] + ["revert"] * (not options)


def test_recovery_has_the_variables_of_the_shell_that_ran_the_trial(disk, monkeypatch):
    monkeypatch.setenv("LOG", "hooks.log")
    kill(disk, plan(SHORT, candidate={"revert": 'echo revert >> "$LOG"'}))
    monkeypatch.delenv("LOG")
    assert (seatrial("recover").returncode, hooks(disk)) == (0, ["apply", "revert"])


def test_a_ceiling_that_is_already_broken_cannot_be_resumed_away(disk):
    kill(disk, content := plan(SHORT | {"require": ["ttft.max <= 1 ms"]}))
    assert "has its verdict, which stands" in trial(disk, content, "--resume").stderr
