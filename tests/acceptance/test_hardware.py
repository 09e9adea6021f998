"""Real tools on real limits. Run with -s, on a quiet machine, to see the figures."""

import json
import os
import secrets
import shutil
import subprocess
import time
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from support import plans
from support.cli import COMMAND, seatrial
from support.exporters import DCGM, serving

from seatrial.evidence import telemetry as stored
from seatrial.measure import telemetry
from seatrial.measure.load.endpoint import free_port
from seatrial.plan.telemetry import Telemetry

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {tools}")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@as_root
@pytest.mark.parametrize("tool", [pytest.param("fio", marks=needs("fio")), "directio"])
def test_storage_finds_the_cap(tool):
    capped = Path(__file__).parents[1] / "support/capped-disks"
    probe = f'exec "$@" probe storage "$DISK1" --tool {tool} --block-sizes 64KiB --queue-depths 32'
    report = json.loads(run(capped, "300", "--", "sh", "-c", f"{probe} --json", "sh", *COMMAND))
    rates = {name: it / 1e6 for name, it in report["metrics"].items() if "bandwidth" in name}
    print(f"\n{tool}, on a disk capped at 300 MB/s: {rates}")
    assert report["notes"][0].startswith(f"Measured by {tool},")
    assert list(rates.values()) == pytest.approx([300] * 3, rel=0.1)


@as_root
@needs("iperf3", "ip", "tc")
@pytest.mark.parametrize("way", [[], ["--reverse"]], ids=["send", "receive"])
def test_network_finds_the_shaped_rate(way):
    near, far = (f"seatrial-{secrets.token_hex(4)}" for _ in range(2))
    try:
        for space in (near, far):
            run("ip", "netns", "add", space)
        run(*f"ip link add v netns {near} type veth peer name v netns {far}".split())
        for number, space in enumerate((near, far), 1):
            run(*f"ip -n {space} address add 192.0.2.{number}/24 dev v".split())
            run(*f"ip -n {space} link set v up mtu 9000".split())
            run(
                *f"tc -n {space} qdisc add dev v root tbf rate 1gbit burst 1mb latency 20ms".split()
            )
        with running("ip", "netns", "exec", far, "iperf3", "-s", "-B", "192.0.2.2"):
            time.sleep(1)
            probe = ["probe", "network", "192.0.2.2", "--json", *way]
            found = json.loads(run("ip", "netns", "exec", near, *COMMAND, *probe))["metrics"]
    finally:
        for space in (near, far):
            subprocess.run(["ip", "netns", "delete", space], check=False)
    print(f"\nA link of 1000 Mbit/s {way}: {found['bandwidth'] * 8e-6:.0f} Mbit/s, {found}")
    assert found["bandwidth"] == pytest.approx(1e9 / 8, rel=0.1)


@needs("prometheus")
def test_prometheus_scrapes_a_trial_and_answers_every_panel(disk):
    """The host's counters are real. The cards' and vLLM's exporters are emulated."""
    ours, theirs = free_port(), free_port()
    scrape = {"job_name": "s", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}
    (disk / "prometheus.yml").write_text(json.dumps(config))
    dashboard = json.loads((resources.files("seatrial.report") / "grafana.json").read_text())
    queries = [it["expr"] for panel in dashboard["panels"] for it in panel["targets"]]
    gauges = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
    vllm = "".join(f"vllm:{name} 1\n" for name in gauges)
    pages = {
        "/cards": lambda: DCGM,
        "/engine": lambda: f"{vllm}vllm:generation_tokens_total {time.monotonic()}\n",
    }

    def answered(query):
        now = time.time()
        asked = urlencode({"query": query, "start": now - 120, "end": now, "step": 1})
        address = f"http://127.0.0.1:{theirs}/api/v1/query_range?{asked}"
        return json.load(build_opener(ProxyHandler({})).open(address))["data"]["result"]

    options = [f"--config.file={disk}/prometheus.yml", f"--storage.tsdb.path={disk}/data"]
    with (
        serving(pages) as url,
        running("prometheus", *options, f"--web.listen-address=127.0.0.1:{theirs}"),
    ):
        sampled = {"serve": ours, "prometheus": {it[1:]: url + it for it in pages}}
        gate = plans.soak("error_rate == 0", duration="20s", workloads=["restore"], arm="disk")
        plan = plans.write(disk, plans.plan(gate, telemetry=sampled))
        done = seatrial("run", plan, "--out", disk / "run")
        assert done.returncode == 0, done.stderr
        empty = [query for query in queries if not answered(query)]
    print(f"\nPrometheus: {len(queries) - len(empty)} of {len(queries)} queries returned data")
    assert not empty
    assert "Energy by prometheus.cards" in (disk / "run/report.html").read_text()


def test_inspect_is_quick():
    times = []
    for _ in range(5):
        began = time.monotonic()
        assert seatrial("inspect").returncode == 0
        times.append(time.monotonic() - began)
    print(f"\ninspect: median {median(times):.2f} s, longest {max(times):.2f} s")
    assert max(times) < 2


def test_sampling_is_cheap(tmp_path):
    before = set(psutil.Process().children())
    with telemetry.recording(Telemetry(), time.monotonic(), tmp_path):
        (sampler,) = set(psutil.Process().children()) - before
        start, began = sum(sampler.cpu_times()[:4]), time.monotonic()
        time.sleep(60)
        share = (sum(sampler.cpu_times()[:4]) - start) / (time.monotonic() - began)
        memory = sampler.memory_info().rss
    size = sum(path.stat().st_size for path in tmp_path.iterdir())
    print(f"\nSampler: {share:.2%} of a core, {memory / 1e6:.0f} MB, {size * 60e-6:.1f} MB an hour")
    assert sum(it.source == "host" for it in stored.read(tmp_path)) >= 58
    assert share < 0.01


def test_the_accelerator_probe_runs_on_real_torch():
    pytest.importorskip("torch")
    options = "--device cpu --dtype float32 --matrix 512 --size 64MiB --duration 0.3s --json"
    found = seatrial("probe", "accelerator", *options.split()).json["metrics"]
    print(f"\ntorch on the CPU: {found}")
    assert (found["devices"], 1e9 < found["matmul"] < 1e14) == (0, True)
