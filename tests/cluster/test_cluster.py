"""Trials on three real Ray nodes, with emulated engines. Needs root, iproute2 and iperf3."""

import json
import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest
from support import cli, plans, ray_cluster
from support.cli import journal, seatrial, verdict, wait_for
from support.ray_cluster import NAMES


@pytest.fixture(scope="module")
def _ray(new_disk_folder):
    if os.geteuid() or not all(map(shutil.which, ["ip", "tc", "iperf3", "nsenter"])):
        pytest.fail("This needs root, iproute2, iperf3 and util-linux.")
    with ray_cluster.started(new_disk_folder()) as cluster:
        yield cluster


@pytest.fixture
def cluster(_ray):
    for path in [_ray.folder / "run", _ray.folder / "pool/kv"]:
        shutil.rmtree(path, ignore_errors=True)
    for path in [_ray.folder / "hooks.log", *_ray.folder.glob("own-*/*")]:
        path.unlink(missing_ok=True)
    for name in NAMES:
        _ray.shape(name, "400mbit")
    return _ray


def plan(*gates, cluster=None, candidate=None, **top):
    pool = {
        "check": "test -e own/applied",
        "apply": "touch own/applied && echo apply-$SEATRIAL_NODE >> hooks.log",
        "revert": "rm own/applied && echo revert-$SEATRIAL_NODE >> hooks.log",
        "nodes": "all",
        "env": {"SEATRIAL_KV_TIERS": "./pool/kv=400MB"},
        "storage": ["./pool/kv"],
    }
    found = plans.plan(*gates, candidate=pool | (candidate or {}), name=uuid.uuid4().hex, **top)
    found["workloads"]["restore"] |= {"conversations": 6, "migrate": True, "input_tokens": 640}
    found["workloads"]["chat"] |= {"requests": 30, "concurrency": 3}
    nodes = {"address": ray_cluster.HEAD, "count": 3, "shared": "./pool", "per_node": "./own"}
    return found | {"cluster": nodes | (cluster or {})}


def probe(*require, **probes):
    return {"name": "G2", "kind": "probe", "probes": probes, "require": list(require)}


@contextmanager
def running(cluster, content, **env):
    path = plans.write(cluster.folder, content)
    command = [*cluster.enter("n1"), *cli.COMMAND, "run", path, "--out", cluster.folder / "run"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--json"], env=cluster.env | env, **pipes) as it:
        yield it


def trial(cluster, content, **env):
    with running(cluster, content, **env) as process:
        said = process.communicate(timeout=900)[1]
    print(said)
    assert "Traceback" not in said
    return process.returncode, said


def applied(cluster):
    return [name for name in NAMES if (cluster.own(name) / "applied").exists()]


def engines(cluster):
    return [it for it in cli.processes_in(cluster.folder) if "serve" in " ".join(it.cmdline())]


def test_four_gates_on_three_nodes_end_in_a_verified_pass(cluster):
    content = plan(
        plans.inspect("cpu.count >= 1", "total.cpu.count >= 3", "nodes.outliers == 0"),
        probe(
            "pool.read_bandwidth >= 1 MB/s",
            "pool.n2.total.read_bandwidth >= 10 MB/s",
            "pool.total.write_bandwidth >= 1 MB/s",
            "fabric.bandwidth >= 100 Mbit/s",
            pool={"kind": "storage", "path": "./pool", "size": "32MB", "duration": "0.5s"},
            fabric={"kind": "network", "duration": "1s", "interface": "eth0"},
        ),
        plans.compare("restore.ttft.p50 improves >= 25%", pairs=3),
        plans.soak(
            "error_rate == 0", "engine.exits == 0", workloads=["restore", "chat"], duration="8s"
        ),
    )
    content["workloads"]["chat"]["background"] = "noise"
    content["workloads"]["noise"] = {
        "kind": "synthetic",
        "requests": 9,
        "rate": 3,
        "input_tokens": 32,
        "output_tokens": 2,
    }
    assert trial(cluster, content)[0] == 0
    run = cluster.folder / "run"
    assert seatrial("verify", run).returncode == 0
    assert (applied(cluster), engines(cluster)) == ([], [])
    assert cli.hooks(cluster.folder)[:3] == ["apply-n1", "apply-n2", "apply-n3"]

    found = verdict(cluster.folder)
    assert [list(gate["nodes"]["rows"]) for gate in found["gates"]] == [NAMES] * 4
    assert {"pool.n1.fairness", "pool.n2.fairness", "pool.fairness"} <= found["metrics"].keys()
    assert any("containers or namespaces" in it for it in found["gates"][0]["caveats"])
    starts = [
        it["result"]["spans"]["write_bandwidth"][0]
        for it in journal(cluster.folder, "probed")
        if it["together"] == 3 and it["name"] == "pool"
    ]
    assert len(starts) == 3
    assert max(starts) - min(starts) < 0.2
    samples = [json.loads(line) for path in run.glob("telemetry/*") for line in path.open()]
    assert {it["node"] for it in samples} == set(NAMES)
    assert 0 < max(it["at"] for it in samples) - journal(cluster.folder, "soaked")[0]["at"] + 5 < 15

    # KV filled on one node is restored on another.
    fill, wake = [it for it in journal(cluster.folder, "run") if it["turn"]["arm"] == "disk"][:2]
    filled, woken = (
        pq.read_table(run / f"requests/{it['number']:06}.parquet").sort_by("index")
        for it in (fill, wake)
    )
    assert filled["sender"].to_pylist() == [0, 1, 2, 0, 1, 2]
    assert woken["sender"].to_pylist() == [1, 2, 0, 1, 2, 0]
    assert min(woken["cached_tokens"].to_pylist()) >= 600


def test_a_node_with_a_shaped_link_is_named_as_the_outlier(cluster):
    cluster.shape("n2", "40mbit")
    gate = probe(
        "link_bandwidth >= 100 Mbit/s",
        "nodes.outliers == 0",
        fabric={"kind": "network", "duration": "1s"},
    )
    assert trial(cluster, plan(gate))[0] == 1
    [found] = verdict(cluster.folder)["gates"]
    assert (list(found["nodes"]["outliers"]), found["nodes"]["failing"]) == (["n2"], ["n2"])
    assert [result["verdict"] for result in found["results"]] == ["fail", "fail"]
    assert found["results"][0]["detail"].startswith("On n2:")


def test_a_missing_node_fails_the_first_gate_by_name(cluster):
    content = plan(plans.inspect(), plans.compare(), cluster={"nodes": [*NAMES, "n4"], "count": 4})
    assert trial(cluster, content)[0] == 1
    first, second = verdict(cluster.folder)["gates"]
    assert (first["results"][0]["detail"], second["verdict"]) == ("Ray has no node named n4.", None)


def test_too_few_nodes_of_a_label_make_any_other_gate_invalid(cluster):
    status, said = trial(cluster, plan(plans.compare(), cluster={"labels": {"rack": "a"}}))
    assert (status, cli.hooks(cluster.folder)) == (3, [])
    assert "Ray has 2 of the nodes, and 3 are due" in said


def test_a_change_that_fails_on_the_canary_reaches_no_other_node(cluster):
    broken = {
        "nodes": ["n2", "all"],
        "apply": "touch own/applied; echo $SEATRIAL_NODE >> hooks.log; false",
    }
    gate = probe("read_bandwidth >= 1 MB/s", pool={"kind": "storage", "arm": "disk"})
    status, said = trial(cluster, plan(gate, candidate=broken))
    assert (status, applied(cluster), cli.hooks(cluster.folder)) == (2, [], ["n2", "revert-n2"])
    assert 'On n2: "apply" on arm "disk" exited with 1' in said


@pytest.mark.parametrize(
    ("path", "declared", "cause"),
    [("./own", "shared", "n2, n3 did not see a file"), ("./pool", "per_node", "n2, n3 saw a file")],
)
def test_a_path_that_is_not_as_declared_is_never_probed(cluster, path, declared, cause):
    gate = probe("read_bandwidth >= 1 MB/s", it={"kind": "storage", "path": path})
    content = plan(gate, cluster={"shared": [], "per_node": [], declared: path}, arms={"a": {}})
    status, said = trial(cluster, content)
    assert (status, journal(cluster.folder, "probed")) == (3, [])
    assert cause in said


def test_a_local_filesystem_is_not_shared_between_kernels(cluster):
    other = cluster.folder / "boot_id"
    other.write_text(f"{uuid.uuid4()}\n")
    cluster.on("n3", f"mount --bind '{other}' /proc/sys/kernel/random/boot_id")
    try:
        gate = probe("read_bandwidth >= 1 MB/s", it={"kind": "storage", "path": "./pool"})
        status, said = trial(cluster, plan(gate))
    finally:
        cluster.on("n3", "umount /proc/sys/kernel/random/boot_id")
    assert (status, journal(cluster.folder, "probed")) == (3, [])
    assert "needs NFS, Lustre or a cluster filesystem" in said


@pytest.mark.parametrize(
    ("change", "env", "cause"),
    [
        ({}, {"RAY_AUTH_TOKEN": "wrong"}, "Cannot join Ray"),
        ({"cluster": {"address": "10.77.0.1:6380"}}, {}, "Connection refused"),
        ({"cluster": {"nodes": "gpu-*"}}, {}, "Ray has n1, n2, n3"),
        ({"candidate": {"nodes": "m2"}}, {}, 'no node is named "m2"'),
    ],
)
def test_a_cluster_that_cannot_be_used_is_refused(cluster, change, env, cause):
    status, said = trial(cluster, plan(plans.compare(), **change), **env)
    assert (status, cause in said) == (2, True)


def test_an_engine_gets_the_environment_that_ray_was_started_in(cluster):
    line = """echo '{"nice": '$(nice)', "threads": '${OMP_NUM_THREADS:-0}', "oom": '$(cat /proc/self/oom_score_adj)'}'"""
    metrics = {name: {"unit": "count", "better": "lower"} for name in ["nice", "threads", "oom"]}
    gate = probe(
        "nice == 0",
        "threads == 0",
        "oom <= 500",
        it={"kind": "command", "command": line, "metrics": metrics},
    )
    assert trial(cluster, plan(gate))[0] == 0


def test_a_nodes_own_secret_stays_out_of_the_evidence(cluster):
    failing = {"kind": "command", "command": "echo $NODE_API_TOKEN; false", "metrics": {"it": "s"}}
    status, said = trial(cluster, plan(probe("it <= 1 s", it=failing)), NODE_API_TOKEN="")
    journal = (cluster.folder / "run/journal.jsonl").read_text()
    assert (status, "[redacted]" in journal) == (2, True)
    assert cluster.env["NODE_API_TOKEN"] not in journal + said


def test_nodes_that_lack_the_plans_folder_or_its_trace_are_named(cluster):
    rows = '{"timestamp": 0, "input_length": 40, "output_length": 2}\n'
    for name in NAMES:
        (cluster.own(name) / "trace.jsonl").write_text(rows * (4 if name == "n3" else 3))
    content = plan(plans.compare("ttft.p50 worsens <= 5%", workloads=["replay"]))
    content["workloads"]["replay"] = {"kind": "trace", "file": "own/trace.jsonl", "time_unit": "ms"}
    (cluster.folder / "own/trace.jsonl").write_text(rows * 3)
    assert "On n3: " in trial(cluster, content)[1]

    (folder := cluster.own("n1") / "plans").mkdir()
    plans.write(folder, plan(plans.inspect()))
    command = [*cluster.enter("n1"), *cli.COMMAND, "run", cluster.folder / "own/plans/plan.yaml"]
    done = subprocess.run(command, env=cluster.env, capture_output=True, text=True)
    shutil.rmtree(folder)
    assert (done.returncode, done.stderr[:11]) == (2, "On n2, n3: ")


def test_a_stuck_node_does_not_hold_up_the_others_rollback(cluster):
    line = "touch own/probing; [ $SEATRIAL_NODE != n3 ] || sleep 600; echo '{\"it\": 0}'"
    stuck = {"kind": "command", "command": line, "metrics": {"it": "s"}, "arm": "disk"}
    with running(cluster, plan(probe("it <= 1 s", it=stuck))) as driver:
        wait_for((cluster.own("n3") / "probing").exists, 120)
        cli.psutil.Process(driver.pid).children()[0].terminate()
        said = driver.communicate(timeout=120)[1]
    assert (driver.returncode, "On n3: " in said) == (3, True)
    wait_for(lambda: not applied(cluster) and not cli.processes_in(cluster.folder))


def test_a_node_with_another_release_is_refused(cluster):
    newer = (
        "import seatrial; seatrial.__version__ = '99'; from seatrial.cli.app import main; main()"
    )
    path = plans.write(cluster.folder, plan(plans.inspect()))
    command = [*cluster.enter("n1"), cli.COMMAND[0], "-c", newer, "run", path, "--dry-run"]
    done = subprocess.run(command, env=cluster.env, capture_output=True, text=True)
    assert (done.returncode, "Install Seatrial 99" in done.stderr) == (2, True)


def soaking(**more):
    return plan(plans.soak("error_rate == 0", duration="10min", arm="disk"), **more)


def test_killing_the_driver_leaves_no_change_applied(cluster):
    with running(cluster, soaking()) as driver:
        wait_for(cli.has_run(cluster.folder, 1), 300)
        assert (applied(cluster), len(engines(cluster))) == (NAMES, 3)
        cli.psutil.Process(driver.pid).children()[0].kill()
    wait_for(lambda: not applied(cluster) and not cli.processes_in(cluster.folder), 120)
    assert sorted(cli.hooks(cluster.folder)[3:]) == [f"revert-{name}" for name in NAMES]
    assert not (cluster.folder / "run/verdict.json").exists()


def test_a_node_killed_mid_gate_gives_no_pass(cluster):
    with running(cluster, content := soaking()) as driver:
        wait_for(cli.has_run(cluster.folder, 2), 300)
        cluster.pull_the_plug("n3")
        printed, said = driver.communicate(timeout=300)
    print(said)
    assert (driver.returncode, json.loads(printed)["verdict"]) == (3, "invalid")
    assert "n3 stopped answering" in said
    assert 'On n3: ARM "DISK" MAY STILL BE IN FORCE' in said
    assert (applied(cluster), engines(cluster)) == (["n3"], [])
    assert seatrial("verify", cluster.folder / "run").returncode == 0

    cluster.boot("n3")
    command = [*cli.COMMAND, "run", plans.write(cluster.folder, content), "--resume"]
    again = subprocess.run(
        [*cluster.enter("n1"), *command], env=cluster.env, capture_output=True, text=True
    )
    assert (again.returncode, applied(cluster)) == (2, [])
    assert "has its verdict, which stands" in again.stderr


def test_two_nodes_of_one_name_are_refused(cluster):
    """Last, since it leaves them so."""
    cluster.join("n2")
    status, said = trial(cluster, plan(plans.inspect()))
    assert (status, '"n2" must name one node' in said) == (2, True)
