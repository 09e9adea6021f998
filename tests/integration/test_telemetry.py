"""The real sampler, on this machine's counters and on emulated exporters, cards and meters."""

import json
import re
import socket
import subprocess
import sys
import time
from importlib import resources
from threading import Event
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import machines
from support.exporters import DCGM, serving
from support.machines import prints, tool, tree

from seatrial.errors import BadInput
from seatrial.evidence import telemetry as stored
from seatrial.evidence.host import Host
from seatrial.evidence.records import Environment
from seatrial.evidence.telemetry import Sample, newest
from seatrial.judge.telemetry import summarise
from seatrial.measure import telemetry
from seatrial.measure.load.endpoint import free_port
from seatrial.measure.telemetry import machine, remote
from seatrial.measure.telemetry.source import Raw, Source, sample
from seatrial.metrics.telemetry import SIGNALS
from seatrial.plan.telemetry import Telemetry
from seatrial.report import host as report
from seatrial.report import templates
from seatrial.report.document import Report


def until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.03)


def test_every_kind_of_source_at_once_with_one_hung_and_one_dead(tmp_path, monkeypatch):
    tool(tmp_path, "ipmitool", prints("Instantaneous power reading: 900 Watts"))
    tool(tmp_path, "nvidia-smi", "")
    tree(tmp_path, {"pynvml.py": machines.NVML})
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    release, port, folder = Event(), free_port(), tmp_path / "out"
    pages = {
        "/metrics": lambda: f"vllm:generation_tokens_total {time.monotonic() * 100}\nown 4\n",
        "/hung": lambda: release.wait(60) and "",
        "/power": lambda: '{"PowerWatts": {"Reading": 950}}',
    }
    with serving(pages) as url:
        settings = Telemetry(
            interval=0.1,
            serve=port,
            prometheus={
                "a": {"url": url, "keep": "own"},
                "hung": f"{url}/hung",
                "moved": f"{url}/x",
            },
            power={
                "ipmi": True,
                "redfish": f"{url}/power",
                "command": "echo 1200",
                "covers": "rack",
            },
        )
        zero = time.monotonic() - 3600

        def latest():
            return telemetry.latest(newest(folder).values(), time.monotonic() - zero)

        with telemetry.recording(settings, zero, folder):
            wanted = {"cpu.use", "engine.output_tokens", "server.power", "meter.power"}
            until(lambda: wanted | {"accelerators.power"} <= latest().keys())
            until(lambda: {"prometheus.hung", "redfish"} <= stored.newest(folder).keys())
            now = latest()
            page = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()
        release.set()
    assert (now["accelerators.power"], now["meter.power"], now["own"]) == (600, 1200, 4)
    assert now["accelerators.pcie_receive"] == 10_000
    assert "accelerators.ecc_uncorrected" not in now
    assert b'seatrial_source_up{source="prometheus.hung"} 0.0' in page
    assert b'seatrial_server_power{device="",source="redfish"} 950.0' in page
    summary = summarise(stored.read(folder))
    assert summary.causes["prometheus.hung"] == "no answer"
    assert summary.causes["prometheus.moved"].endswith("answered 302")
    assert "sampler" not in summary.gaps
    assert summary.figures["prometheus.a", "engine.output_tokens"].mean == pytest.approx(100, 0.5)
    assert [path.name for path in folder.iterdir()] == ["v1-00001.jsonl"]


def test_the_sampler_and_its_tools_die_with_a_killed_parent(tmp_path):
    script = (
        "import time, pathlib\nfrom seatrial.measure import telemetry\n"
        "settings = telemetry.Telemetry(power={'command': 'sleep 600', 'covers': 'x'})\n"
        "with telemetry.recording(settings, 0, pathlib.Path()): time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        try:
            until(lambda: len(psutil.Process(parent.pid).children(recursive=True)) > 1)
            time.sleep(0.1)
            family = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    until(lambda: all(not it.is_running() or it.status() == "zombie" for it in family))


def test_a_killed_sampler_leaves_a_gap_and_a_taken_port_is_refused(tmp_path):
    before = set(psutil.Process().children())
    with telemetry.recording(Telemetry(), 0, tmp_path):
        (sampler,) = set(psutil.Process().children()) - before
        sampler.kill()
    assert stored.newest(tmp_path)["sampler"].gap == "it ended with status -9"
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInput, match="in use"):
        telemetry.recording(Telemetry(serve=taken.getsockname()[1]), 0, tmp_path).__enter__()


def test_the_kernels_counters_become_rates(tmp_path, monkeypatch):
    port, zone = "sys/class/infiniband/m/ports/1", "sys/class/powercap/intel-rapl:0"
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(machine.kernel_log, "KMSG", tmp_path / "dev/kmsg")

    def advance(n):
        disk = f"{n * 10} 0 {n * 80} {n * 20} 0 0 0 0 0 0 {n * 4000}"
        tool(
            tmp_path, "ethtool", f"echo rx_prio3_pause: {n * 6}; echo rx_prio3_pause_duration: {n}"
        )
        files = {
            "proc/stat": f"cpu {n * 25} 0 0 {n * 75} 0 0 0 0",
            "proc/meminfo": "MemAvailable: 1 kB",
            "proc/diskstats": f"8 0 sda {disk}\n8 1 sda1 {disk}\n9 0 md0 {disk}",
            "proc/net/dev": f"\n\neth0: {n * 8}{' 0' * 15}\nlo: {n}{' 0' * 15}",
            "dev/kmsg": "".join(f"3,{it},1,-;NVRM: Xid\n" for it in range(n)),
            f"{port}/counters/port_rcv_data": f"{n * 100}",
            f"{port}/hw_counters/packet_seq_err": f"{n * 2}",
            f"{zone}/energy_uj": f"{n * 600_000_000 % 10**9}",
            f"{zone}:0/name": "core",
        }
        tree(tmp_path, files)

    fixed = {"sys/block/sda/x": "", "sys/block/md0/x": "", f"{zone}/name": "package-0"}
    fixed |= {f"{zone}/max_energy_range_uj": str(10**9), f"{port}/link_layer": "Ethernet"}
    tree(tmp_path, fixed | {f"{port}/gid_attrs/ndevs/0": "eth0"})
    advance(1)
    before = {source: source.read() for source in machine.sources(tmp_path)}
    advance(2)
    found = {}
    for source, raw in before.items():
        found |= stored.combined(sample(source, 2, 2, raw, source.read()))
    assert found.keys() <= SIGNALS.keys()
    assert {name: value for name, value in found.items() if value} == {
        "cpu.use": 0.25,
        "cpu.power": 300,
        "memory.available": 1024,
        "disk.read_iops": 5,
        "disk.read_bandwidth": 40 * 512,
        "disk.queue": 2,
        "disk.latency": 0.002,
        "network.receive": 4,
        "rdma.receive": 200,
        "rdma.retransmits": 1,
        "pfc.pauses": 3,
        "kernel.faults": 0.5,
    }


@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_a_counter_that_goes_back_gives_a_mark_and_no_rate(before, after):
    raws = [Raw(counters={("n", "a"): it, ("n", "b"): 0}) for it in (before, after)]
    found = sample(Source("s", Raw), 1, 2, *raws)
    expected = ({}, ["n a"]) if after < before else ({"n": (after - before) / 2}, [])
    assert (stored.combined(found), found.resets) == expected


def test_energy_is_never_added_across_sources_or_guessed_over_a_long_gap(tmp_path):
    steady = [Sample(at, "ipmi", 1, {"server.power": {"": 100}}) for at in range(1, 21) if at != 5]
    brief = [Sample(1, "meter", 1, {"meter.power": {"": 500}}), Sample(2, "meter", gap="<b>")]
    stored.append(tmp_path, steady + brief)
    with next(tmp_path.iterdir()).open("a") as file:
        file.write('{"at": 21, "sou')
    assert summarise(stored.read(tmp_path)).energy() == {
        ("ipmi", "server.power"): 2000,
        ("meter", "meter.power"): None,
    }
    assert summarise(steady, 10.5, 12).energy() == {("ipmi", "server.power"): 150}
    assert "line 22" in summarise(stored.read(tmp_path)).causes["sampler"]
    assert telemetry.latest(newest(tmp_path).values(), 21) == {"server.power": 100}
    assert telemetry.latest(newest(tmp_path).values(), 60) == {}
    hardware = report.page(
        Environment(started="", seed=0, host=Host(name="n"), versions={}),
        stored.read(tmp_path),
        "the rack",
    )
    page = templates.fill("sections/telemetry.html.jinja", Report(None), hardware=hardware)
    assert "2,000 J. It covers the whole server" in page
    assert "unknown. It covers the rack" in page
    assert "&lt;b&gt;" in page


def scraped(text):
    raw = remote.prometheus(text, [])
    return stored.combined(sample(Source("s", Raw), 1, 1, None, Raw(raw.gauges | raw.counters)))


def test_exporters():
    assert scraped(DCGM)["accelerators.power"] == 500
    for blank in ["9223372036854775794", "2147483634", "NaN"]:
        assert "accelerators.power" not in scraped(DCGM.replace("200", blank))
    assert scraped('amd_gpu_used_vram{gpu_id="0"} 2\nnpu_chip_info_utilization{id="0"} 40 17') == {
        "accelerators.memory_used": 2 << 20,
        "accelerators.use": 0.4,
    }
    with pytest.raises(BadInput, match="0 series"):
        scraped("<html>")


@pytest.mark.parametrize(
    ("name", "signal", "value"),
    [
        ("accelerators/nvidia/dcgm*", "accelerators.power", 8.969),
        ("accelerators/amd/*.prom", "accelerators.power", 41),
        ("engines/metrics/vllm*", "engine.output_tokens", 1799939),
        ("engines/metrics/sglang*", "engine.running", 0),
        ("engines/metrics/lmcache*", "cache.hit_tokens", 1529),
        ("engines/lmcache*/metrics.txt", "cache.hit_tokens", 16384),
    ],
)
def test_real_exporters(samples, name, signal, value):
    assert scraped(next(samples.glob(name)).read_text())[signal] == value


def test_real_meters(samples):
    power = {path.name[:10]: path.read_text() for path in samples.glob("host/power/*")}
    assert [*remote.ipmi(power["ipmitool_d"]).gauges.values()] == [2578]
    assert [*remote.redfish(power["redfish_de"]).gauges.values()] == [429]
    with pytest.raises(BadInput, match="no reading"):
        remote.redfish(power["redfish_hp"])


def test_logins_are_kept_safe(tmp_path, monkeypatch):
    with pytest.raises(ValidationError, match="no login"):
        Telemetry(prometheus={"a": "http://user:word@127.0.0.1/metrics"})
    with pytest.raises(ValidationError, match="go together"):
        Telemetry(power={"command": "x"})
    monkeypatch.setenv("SEATRIAL_REDFISH_AUTH", "user:word")
    with pytest.raises(BadInput, match="in the clear"):
        list(remote.sources(Telemetry(power={"redfish": "http://127.0.0.1:1/p"}), tmp_path))


def test_the_dashboard_asks_only_for_what_is_served():
    panels = json.loads((resources.files("seatrial.report") / "grafana.json").read_text())["panels"]
    asked = set(re.findall(r"seatrial_(\w+)", json.dumps(panels)))
    assert asked - {name.replace(".", "_") for name in SIGNALS} == {"source_up"}
