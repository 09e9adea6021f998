"""The real command, a real engine and a real disk, driven to each verdict."""

import resource

import pytest
from support.cli import hooks, journal, seatrial, serving, trial
from support.plans import SERVE, TINY_KV_BYTES, compare, inspect, plan, soak

PROBE = {"kind": "storage", "size": "8MB", "duration": "0.1s"}


def verdicts(done):
    return done.returncode, [gate["verdict"] for gate in done.json["gates"]]


def test_pass(disk):
    probe = {"name": "G2", "kind": "probe", "probes": {"here": PROBE | {"path": "."}}}
    probe["require"] = ["here.read_bandwidth >= 1 MB/s"]
    stable = soak("error_rate == 0", "engine.exits == 0", workloads=["restore", "chat"])
    done = trial(disk, plan(inspect(), probe, compare(pairs=4), stable))
    assert verdicts(done) == (0, ["pass"] * 4)
    assert (done.json["verdict"], done.json["labels"]) == ("pass", ["emulated accelerator"])
    assert (
        done.json["metrics"]["restore.ttft.p50"]
        < done.json["metrics"]["recompute.restore.ttft.p50"]
    )

    assert done.json["metrics"]["restore.warm.hit_rate"] == 0.9

    wakes = [run for run in journal(disk, "run") if run["phase"] == "measure"]
    assert "".join(run["turn"]["arm"][0] for run in wakes[:8]) == "rddrrddr"
    assert {run["turn"]["arm"] for run in wakes[8:]} == {"disk"}
    assert wakes[1]["wake"]["reads"]["by_engine"] >= 2 * 144 * TINY_KV_BYTES
    assert hooks(disk) == ["apply", "revert"] * 3


def test_fail_reverts_and_stops(disk):
    gates = compare("restore.ttft.p50 improves >= 99.9%"), soak("error_rate == 0")
    done = trial(disk, plan(*gates), "--keep")
    assert verdicts(done) == (1, ["fail", None])
    assert hooks(disk) == ["apply", "revert"] * 2
    assert (disk / "run/diagnostics/diskstats.txt").exists()
    assert seatrial("verify", disk / "run").returncode == 0


def test_inconclusive(disk):
    done = trial(disk, plan(compare(pairs=1), inspect()))
    assert verdicts(done) == (3, ["inconclusive", None])
    assert hooks(disk) == ["apply", "revert"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"env": {"SEATRIAL_KV_TIERS": ""}}, "claims ./kv, but restored only 0 of 320 tokens"),
        (
            {"env": {"SEATRIAL_KV_TIERS": "ram=50MB,./kv=50MB", "CHEAT": "keeps_ram"}},
            "but a cold restore needs",
        ),
        ({"env": {"CHEAT": "pins_page_cache"}}, "served it from memory"),
        ({"env": {"CHEAT": "hides_hits"}}, "no count of cached tokens"),
        ({"env": {"CHEAT": "invents_hits"}}, "already cached"),
        ({"env": {"CHEAT": "wrong_kv"}}, "returns wrong KV"),
        ({"env": {"CHEAT": "short_answers"}}, "answers of the wrong length"),
        ({"env": {"SEATRIAL_KV_TIERS": "./other=50MB"}}, "keeps its KV somewhere else"),
        ({"candidate": {"storage": []}}, "names no storage, yet"),
        ({"candidate": {"storage": [{"path": "./kv", "transport": "fc"}]}}, "Is it mounted?"),
        ({"candidate": {"check": "false"}}, 'its "check" fails'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid(disk, changes, cause):
    done = trial(disk, plan(**changes))
    assert verdicts(done) == (3, ["invalid"])
    assert cause in done.stderr
    assert hooks(disk) == ["apply", "revert"]


def test_storage_in_memory_is_invalid(disk, memory):
    probe = {"name": "G2", "kind": "probe", "probes": {"it": PROBE | {"arm": "disk"}}}
    probe["require"] = ["read_bandwidth >= 1 MB/s"]
    done = trial(disk, plan(probe, candidate={"storage": [str(memory)]}))
    assert (verdicts(done), "which is memory" in done.stderr) == ((3, ["invalid"]), True)


def test_dropped_requests_fail_a_gate_that_never_mentions_them(disk):
    gate = compare("chat.ttft.p10 worsens <= 10 s", workloads=["chat"], pairs=2)
    done = trial(disk, plan(gate, env={"CHEAT": "drops_requests"}))
    assert verdicts(done) == (1, ["fail"])
    assert done.json["metrics"]["chat.error_rate"] == 0.25


@pytest.mark.parametrize("cheat", ["drops_requests", "crashes"])
def test_a_broken_baseline_is_invalid(disk, cheat):
    gate = compare("chat.ttft.p10 worsens <= 10 s", workloads=["chat"], pairs=2)
    done = trial(disk, plan(gate, baseline={"env": {"CHEAT": cheat}}, env={"CHEAT": ""}))
    assert verdicts(done) == (3, ["invalid"])


@pytest.mark.parametrize("gate", [compare(), soak("error_rate <= 99%", duration="1h", arm="disk")])
def test_an_engine_that_dies_fails_at_once(disk, gate):
    done = trial(disk, plan(gate, env={"CHEAT": "crashes"}))
    assert verdicts(done) == (1, ["fail"])
    assert "out of device memory" in done.json["gates"][0]["results"][0]["detail"]


def test_a_rehearsal_cannot_pass_a_required_tail_limit(disk):
    done = trial(disk, plan(soak("ttft.p10 <= 1 h", rehearsal=True)))
    assert verdicts(done) == (3, ["inconclusive"])


def test_without_a_reset_the_engine_is_restarted_and_a_device_cache_is_displaced(disk):
    storage = [{"path": "./kv", "device_cache": "20MB"}]
    content = plan(compare(pairs=1), candidate={"storage": storage}, env={"CHEAT": "cannot_reset"})
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock
    done = trial(disk, content)
    assert 512 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock - before) >= 40e6
    assert verdicts(done) == (3, ["inconclusive"])
    starts = [step["arm"] for step in journal(disk, "step") if step["action"] == "start"]
    assert (starts, done.json["gates"][0]["caveats"]) == (
        ["recompute", "disk", "disk", "recompute"],
        [],
    )


def test_arms_stack_and_unwind_in_reverse(disk):
    def arm(name):
        return {"apply": f"echo +{name}$N >> hooks.log", "revert": f"echo -{name} >> hooks.log"}

    arms = {"a": {"storage": ["."], "env": {"N": "1"}}, "b": arm("b"), "c": arm("c")}
    gate = compare(
        "read_bandwidth worsens <= 1000 TB/s", pairs=2, workloads=[], probes={"it": PROBE}
    )
    done = trial(disk, {"name": "stack", "arms": arms, "gates": [gate]})
    assert verdicts(done) == (0, ["pass"])
    assert [(it["baseline"], it["arm"]) for it in done.json["gates"][0]["results"]] == [
        ("a", "b"),
        ("b", "c"),
    ]
    assert hooks(disk) == ["+b1", "-b", "+b1", "+c1", "-c", "-b"]


def test_a_server_that_is_already_up_is_left_running(disk, new_disk_folder):
    with serving(*SERVE.split(), cwd=new_disk_folder()) as (url, server):
        content = plan(soak("error_rate == 0", workloads=["restore"]), arms={"only": {}})
        content["engine"] = {"url": url, "reset": "echo reset >> hooks.log"}
        assert verdicts(trial(disk, content)) == (0, ["pass"])
        assert (server.poll(), set(hooks(disk))) == (None, {"reset"})
