"""Probes on a real disk, and on scripts that stand in for tools and cards."""

import json
import sys
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError
from support.machines import prints, tool, tree
from support.plans import TINY_KV_BYTES

from seatrial.errors import BadInput
from seatrial.judge import storage_validity
from seatrial.measure import fio, probes, scratch, tools
from seatrial.measure.probes import Place, accelerator, network
from seatrial.plan.probes import AnyProbe

QUICK = {"size": "8MiB", "duration": "50ms"}
TCP = {
    "start": {"connected": [{"remote_host": "192.0.2.7"}]},
    "end": {"sum_sent": {"retransmits": 3}, "sum_received": {"bits_per_second": 8e9}},
}
PERFTEST = "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate\n 65536 9 0.00 80.00 0.1"
ALL_REDUCE = (
    "# size count type redop root time algbw busbw #wrong\n 16 4 float sum -1 9 1.0 1.5 0\n"
    " 64 16 float sum -1 9 2.0 3.5 0\n# Out of bounds values : 0 OK"
)


def settings(kind, **given):
    return TypeAdapter(AnyProbe).validate_python({"kind": kind, **given})


@pytest.fixture
def place(disk, monkeypatch):
    monkeypatch.setenv("PATH", str(disk))
    return Place(disk, disk)


def test_storage_without_fio_gives_every_metric_from_physical_reads(place):
    asked = settings(
        "storage", block_sizes=["4KiB"], model="tiny.json", precondition="10ms", **QUICK
    )
    result = probes.run(asked, place)
    assert set(result.values) == {metric.name for metric in asked.catalogue().usual}
    assert (result.tool, storage_validity.probe_was_physical(result.cold).holds) == (
        "directio",
        True,
    )
    values = result.values
    assert values["kv.read_bandwidth"] == pytest.approx(values["kv.token_rate"] * TINY_KV_BYTES)
    assert 0 < values["bs4k.qd1.read_latency.p50"] <= values["bs4k.qd1.read_latency.p99.9"]
    assert [path.name for path in place.path.iterdir()] == ["tiny.json"]


def test_storage_takes_the_built_in_model(place):
    with pytest.raises(BadInput, match="A block of 20000 tokens is 1,474,560,000 bytes"):
        probes.check(settings("storage", model="example-8b", block_tokens=20000), place)


def test_reads_that_fio_only_claims_are_not_physical(place):
    claim = {
        "jobs": [
            {"error": 0, "read": {"io_bytes": 1e9, "runtime": 50, "lat_ns": {}, "clat_ns": {}}}
        ]
    }
    tool(place.folder, "fio", "echo fio: a warning\n" + prints(claim))
    result = probes.run(settings("storage", **QUICK), place)
    assert (result.tool, result.values["read_bandwidth"]) == ("fio", 2e10)
    assert not storage_validity.probe_was_physical(result.cold).holds


@pytest.mark.parametrize(("more", "times"), [({}, 2), ({"block_sizes": "4KiB"}, 10)])
def test_the_file_outgrows_the_devices_cache(place, more, times):
    cached = Place(place.folder, place.path, device_cache=10**15)
    with pytest.raises(BadInput, match=f"{times} PB is needed"):
        probes.run(settings("storage", **more), cached)


def test_a_random_round_visits_each_block_once(disk, monkeypatch):
    offsets = []
    with scratch.ScratchFile(disk, 1 << 20) as file:
        monkeypatch.setattr(file._file, "read", lambda _, offset: offsets.append(offset))
        while len(offsets) < 16:
            offsets.clear()
            file.read(0.02, scratch.Pattern(1 << 16, 1, random=True))
    assert sorted(offsets[:16]) == list(range(0, 1 << 20, 1 << 16)) != offsets[:16]


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        ("storage", {"block_sizes": "4KB"}, "no multiple of 4KiB"),
        ("storage", {"block_sizes": "64MiB"}, "Lower the depth"),
        ("storage", {"queue_depths": 8}, "apply to block sizes"),
        ("network", {"host": "--version"}, "not a host name"),
        ("network", {"host": "array:5201"}, "not a host name"),
        ("network", {"host": "array", "transport": "rdma"}, "go together"),
        ("command", {"command": "x"}, "at least 1 item"),
        ("command", {"command": "x", "metrics": {"a": "count"}}, "which way is better"),
        ("command", {"command": "x", "metrics": {"a": "GB/s"}}, 'Did you mean "B/s"'),
    ],
)
def test_bad_settings(kind, given, cause):
    with pytest.raises(ValidationError, match=cause):
        settings(kind, **given)


@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        ("storage", {"tool": "fio"}, "apt-get install fio"),
        ("storage", {"model": "tiny.json", "block_tokens": 10**6}, "Raise the size"),
        ("network", {"host": "a"}, "apt-get install iperf3"),
        ("network", {"host": "a", "transport": "rdma", "device": "b"}, "apt-get install perftest"),
        ("accelerator", {"python": "./absent"}, "pip install"),
    ],
)
def test_what_is_missing_is_found_before_the_run(place, kind, given, cause):
    with pytest.raises(BadInput, match=cause):
        import_module(f"{probes.__name__}.{kind}").check(settings(kind, **given), place)


def test_network(place):
    tool(place.folder, "iperf3", prints(TCP))
    tool(place.folder, "ib_write_bw", prints(PERFTEST))
    assert probes.run(settings("network", host="a"), place).values == {
        "bandwidth": 1e9,
        "retransmits": 3,
    }
    rdma = settings("network", host="a", transport="rdma", device="absent")
    assert probes.run(rdma, place).values == {"bandwidth": 1e10}


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        (TCP | {"error": "interrupt"}, "interrupt. Is .* running"),
        (TCP | {"start": {"connected": [{"remote_host": "127.0.0.9"}]}}, "is this machine"),
        ({}, "no result"),
    ],
)
def test_a_network_result_that_proves_nothing_is_refused(place, said, cause):
    tool(place.folder, "iperf3", prints(said))
    with pytest.raises(BadInput, match=cause):
        probes.run(settings("network", host="a"), place)


def test_the_slowest_emulated_card_stands_for_all_and_is_named(place):
    cards = [{"matmul": it, "memory_bandwidth": 1e12} for it in (6e14, 6.1e14, 4e14)]
    tool(place.folder, "python", prints({"torch": "2", "kind": "npu", "cards": cards}))
    tool(place.folder, "all_reduce_perf", prints(ALL_REDUCE))
    result = probes.run(settings("accelerator", python="python"), place)
    assert [result.values[it] for it in ["matmul", "outliers", "devices"]] == [4e14, 1, 3]
    assert result.values["all_reduce.bandwidth"] == 3.5e9
    assert result.notes == ["Card 2 has a matmul of 400 TFLOP/s, and the others 605 TFLOP/s."]
    with pytest.raises(BadInput, match="2 wrong sums"):
        accelerator.all_reduce(ALL_REDUCE.replace("0 OK", "2 FAILED"))


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (accelerator.all_reduce, ALL_REDUCE.replace("3.5", "N/A")),
        (accelerator.all_reduce, ALL_REDUCE.replace("3.5", "inf")),
        (accelerator.all_reduce, ALL_REDUCE.replace("busbw", "busbw2")),
        (network.ib_write_bw, PERFTEST.replace("80.00", "8" * 400 + ".0")),
        (
            fio.parse,
            '{"jobs": [{"error": 0, "read": {"runtime": 1, "lat": {"percentile": 1}, "clat": {}}}]}',
        ),
        (
            fio.parse,
            '{"jobs": [{"error": 0, "read": {"runtime": 1, "lat": {}, "clat": {}, "io_bytes": "1"}}]}',
        ),
    ],
    ids=range(6),
)
def test_a_figure_that_is_no_number_is_refused(parse, text):
    with pytest.raises(BadInput, match="that Seatrial can read"):
        parse(text)


def test_the_cpu_never_stands_in_unasked(place):
    tree(place.folder, {"torch.py": "__version__ = '2'"})
    with pytest.raises(BadInput, match="sees no device"):
        probes.run(settings("accelerator", python=sys.executable), place)


def test_a_command_is_a_probe(place):
    said = prints({"link": {"rate": 5}, "wait.p50": 0.5, "other": "x"})
    asked = settings(
        "command",
        command=f"PATH=/bin:/usr/bin; {said}",
        metrics={"link.rate": "B/s", "wait.p50": "s"},
    )
    assert probes.run(asked, place).values == {"link.rate": 5, "wait.p50": 0.5}
    assert asked.catalogue()["wait.p50"].better == "lower"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("echo '{\"a\": 1}'; exit 3", "exited with 3"),
        ("echo 1", "no JSON object"),
        ("echo '{\"a\": 0}'; echo '{\"a\": 9}'", "several JSON objects"),
        ("while :; do :; done", "no answer in 0.5 s"),
        *(
            (f"echo '{{\"a\": {it}}}'", 'for "a"')
            for it in ["NaN", "Infinity", "true", '"1"', "-1"]
        ),
    ],
)
def test_a_command_that_gives_no_number_is_refused(place, line, cause):
    with pytest.raises(BadInput, match=cause):
        probes.run(settings("command", command=line, metrics={"a": "s"}, timeout="0.5s"), place)


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["", " W", "C", "%"]))
def test_numbers_are_read_whole(value, unit):
    assert tools.number(f"{value}{unit}") == value
    assert tools.number("1,234 W") is tools.number("N/A") is None


@given(st.text(alphabet=st.characters(exclude_characters="{["), max_size=30))
def test_json_is_found_among_warnings(noise):
    assert tools.json_in(f"{noise}\n{json.dumps(TCP, indent=1)}\n{noise}") == TCP


@pytest.mark.parametrize(
    ("name", "size", "seconds", "p99"),
    [
        ("2.17.json", 1294256 * 1024, 10.003, 1352e-6),
        ("3.12_randrw.json", 2153283584, 290.902, 0.624951296),
        ("3.16.json", 10463010816, 30.002, 2244608e-9),
        ("3.34_warning_before_json.txt", 114540544, 2.768, 175104e-9),
    ],
)
def test_real_fio(samples, name, size, seconds, p99):
    speed = fio.parse((samples / f"host/fio/fio-{name}").read_text())
    assert (speed.size, speed.seconds, speed.latency.get("p99")) == pytest.approx(
        (size, seconds, p99)
    )


@pytest.mark.parametrize(
    ("read", "name", "expected"),
    [
        (network.iperf3, "iperf3/*tcp*", {"bandwidth": 17535714055.2 / 8, "retransmits": 2}),
        (network.ib_write_bw, "rdma/*all_sizes*", 23240.68 * 2**20),
        (network.ib_write_bw, "rdma/*16qp*", 181.46e9 / 8),
        (accelerator.all_reduce, "collectives/nccl_allreduce.txt", 235.26e9),
        (accelerator.all_reduce, "collectives/*wrong_column*", 187.22e9),
        (accelerator.all_reduce, "collectives/rccl*", 358.37e9),
    ],
)
def test_real_benchmarks(samples, read, name, expected):
    assert read(next(samples.glob(f"host/{name}")).read_text()) == pytest.approx(expected)


@pytest.mark.parametrize("address", ["LID 0x0{} QPN 0x1", "LID 0000 QPN 0x1\n GID: 255:255:0{}"])
def test_an_rdma_port_that_talks_to_itself_is_refused(place, address):
    def against(far):
        ends = f" local address: {address.format(1)}\n remote address: {address.format(far)}"
        tool(place.folder, "ib_write_bw", prints(f"{ends}\n{PERFTEST}"))
        return probes.run(settings("network", host="a", transport="rdma", device="absent"), place)

    assert against(2).values == {"bandwidth": 1e10}
    with pytest.raises(BadInput, match="no link was crossed"):
        against(1)
