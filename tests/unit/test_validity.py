import pytest
from support.evidence import load

from seatrial import metrics
from seatrial.evidence.records import Run, Server, Turn, Wake
from seatrial.evidence.storage import Device, Reads
from seatrial.judge import load_validity, storage_validity
from seatrial.plan.schema import Storage
from seatrial.plan.workloads import Level

DISK = Device("8:0", "/dev/sda", "ext4", "pcie", "device")
NEEDED = 2 * 150 * 1000


def run(wake=None, logprobs=(), arm="disk"):
    return Run(
        turn=Turn("G3", arm, 0, "disk"),
        workload="restore",
        level="c2",
        phase="measure",
        number=1,
        planned=2,
        seconds=1,
        server=Server(kv_bytes_per_token=1000, dtype="float32"),
        first_logprobs=dict(enumerate(logprobs)),
        wake=wake,
    )


def cold(wake, *claimed):
    return storage_validity.cold_restore(run(wake), load([1, 1], cached_tokens=150), claimed, 8)


def test_every_claimed_device_must_be_read():
    array = Device("9:0", "/dev/md0", "xfs", "rdma", "device")
    reads = Reads({"/kv": DISK, "/array": array}, {DISK.id: NEEDED, array.id: 0}, NEEDED)
    check = cold(Wake(reads, NEEDED), Storage(path="/kv"), Storage(path="/array"))
    assert (check.holds, "claims /array" in check.detail) == (False, True)


def test_a_busy_neighbour_cannot_read_for_an_engine_that_we_cannot_see():
    reads = Reads({"/kv": DISK}, {DISK.id: 9 * NEEDED}, None)
    assert "other reader" in cold(Wake(reads, NEEDED, idle_rate=NEEDED), Storage(path="/kv")).detail


@pytest.mark.parametrize(("arm", "holds"), [("baseline", True), ("disk", False)])
def test_with_no_storage_and_no_count_of_hits_only_a_baseline_may_be_warm(arm, holds):
    blind = load([1], cached_tokens=None)
    assert storage_validity.cold_restore(run(arm=arm), blind, [], 8).holds == holds


def test_a_check_of_kv_that_could_not_fail_does_not_hold():
    assert not storage_validity.restored_right(run(), [0.0], [], contrast=[0.001]).holds


@pytest.mark.parametrize(
    ("device", "by_device", "by_engine", "any_reader", "holds"),
    [
        (DISK, NEEDED, NEEDED, False, True),
        (DISK, NEEDED // 2, NEEDED // 2, False, False),
        (DISK, NEEDED, 0, False, False),
        (DISK, NEEDED, 0, True, True),
        (DISK, 0, NEEDED, False, False),
        (DISK, NEEDED, None, False, True),
        (Device("0:50", "overlay", "overlay", None, "process"), 0, NEEDED, False, True),
        (Device("0:50", "overlay", "overlay", None, "process"), 0, None, False, False),
    ],
    ids=[
        "cold",
        "half warm",
        "a neighbour read",
        "a cache server read",
        "another disk was read",
        "engine in Docker",
        "in a container",
        "no counters",
    ],
)
def test_cold_reads(device, by_device, by_engine, any_reader, holds):
    reads = Reads({"/kv": device}, {device.id: by_device} if device is DISK else {}, by_engine)
    assert cold(Wake(reads, NEEDED), Storage(path="/kv", any_reader=any_reader)).holds == holds


@pytest.mark.parametrize(
    ("ours", "holds"),
    [
        ({"a": -1.0, "b": -1.001}, True),
        ({"b": -1.0, "a": -1.001}, True),
        ({"a": -1.0, "c": -1.001}, True),
        ({"a": -1.1, "b": -1.001}, False),
        ({"c": -0.2, "d": -1.001}, False),
        ({}, False),
    ],
    ids=["same", "a near tie flips", "the last place changes", "moved", "other tokens", "none"],
)
def test_restored_logprobs(ours, holds):
    fill, wake = run(logprobs=[{"a": -1.0, "b": -1.001}]), run(logprobs=[ours])
    gaps = storage_validity.logprob_gaps(fill, wake)
    assert storage_validity.restored_right(wake, gaps, [], []).holds == holds


def test_noise_between_recomputes_raises_the_bar():
    assert not storage_validity.restored_right(run(), [0.02], [0.005], []).holds
    assert storage_validity.restored_right(run(), [0.02], [0.01], []).holds


@pytest.mark.parametrize(
    ("ttft", "lag", "holds"),
    [
        (0.1, {"ttft_lag": 0.02}, False),
        (0.1, {"ttft_lag": 0.004}, True),
        (5.0, {"ttft_lag": 0.02}, True),
        (0.1, {"read_lag": 0.02}, True),
        (0.1, {"send_lag": 0.05}, False),
    ],
    ids=["late", "under 5 ms", "under 2%", "late on a later token", "sent late"],
)
def test_client_lag(ttft, lag, holds):
    found = [load([ttft] * 4, **lag)]
    assert (
        load_validity.client_kept_up("It", found, Level("c", 2), [metrics.LOAD["ttft.p50"]]).holds
        == holds
    )


def test_lag_counts_against_gaps_too():
    found = [load([0.1, None], read_lag=0.02)]
    assert not load_validity.client_kept_up(
        "It", found, Level("c", 2), [metrics.LOAD["itl.p50"]]
    ).holds


@pytest.mark.parametrize(
    ("counts", "message"),
    [({"input_tokens": 100}, "truncates"), ({"output_tokens": None}, "no token counts")],
)
def test_unequal_work(counts, message):
    check = load_validity.token_counts("It", load([1], **counts))
    assert (check.holds, message in check.detail) == (False, True)
