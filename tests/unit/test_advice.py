"""Made-up trials whose time is spent in known places. Prefill takes 1 s for 1,000 tokens."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fleet, plans
from support.trials import Trial, evenly

from seatrial.evidence.probes import ColdRead
from seatrial.evidence.records import Server, Turn, Wake
from seatrial.evidence.storage import Device, Reads
from seatrial.judge import trial as judging
from seatrial.measure.telemetry import remote
from seatrial.phrase import Phrase, plain

approx = pytest.approx
COMPARE = plans.compare("error_rate == 0", pairs=1, workloads=["chat"])
PROBES = {
    "disk": {"kind": "storage", "arm": "disk"},
    "link": {"kind": "network", "host": "127.0.0.1"},
    "cards": {"kind": "accelerator"},
}


def made(rows, read=(), seconds=100, probes=None, fields=None, **top):
    probes = probes or {}
    gate = {"name": "G2", "kind": "probe", "probes": {name: PROBES[name] for name in probes}}
    gate["require"] = [f"{name}.{next(iter(it))} >= 0" for name, it in probes.items()]
    trial = Trial(*[gate] * bool(probes), COMPARE, **top)
    for name, values in probes.items():
        trial.probe(Turn("G2", "disk"), name, **values)
    trial.run("recompute", evenly(10, 100, 1), 100, **fields or {})
    trial.run("disk", rows, seconds, read, **fields or {})
    return trial


def advised(*arguments, **options):
    return made(*arguments, **options).judge().advice


def rules(advice):
    return [finding.rule for finding in advice.findings]


def parts(advice):
    return {name: it for name, it in advice.splits[-1].parts.items() if it > 1e-9}


def restored(**options):
    """Ten requests each wait 2 s, for 100 MB that is read from storage."""
    trial = made(evenly(10, 100, 2, cached_tokens=1000, reusable=1000), **options)
    trial.journal[-1].wake = Wake(Reads({}, {"8:0": 10**9}, None), 10**9)
    return trial.judge().advice


def test_prefills_that_take_turns_are_compute_and_queue():
    found = advised([{"sent": 0, "ttft": wait} for wait in (1, 2, 3, 4)], seconds=4)
    assert parts(found) == approx({"compute": 1, "queue": 1.5})
    assert (rules(found), found.findings[0].saving) == (["compute-bound", "no-more-reuse"], 0.5)
    assert (found.findings[0].arm, found.layout.kind) == ("disk", "none")


def test_storage_at_its_probed_ceiling():
    found = restored(probes={"disk": {"read_bandwidth": 62.5e6}})
    assert parts(found) == approx({"storage": 1.6, "unknown": 0.4})
    assert rules(found) == ["storage-bound", "look-at-loading"]
    assert found.findings[0].action.endswith("Do without it, or find more than 100 MB/s.")
    [ceiling] = found.splits[-1].ceilings
    assert (ceiling.used, ceiling.most) == approx((50e6, 62.5e6))


@pytest.mark.parametrize(
    ("probes", "action"),
    [
        ({}, "Probe the arm's storage"),
        ({"disk": {"read_bandwidth": 5e9}}, "The storage can give more"),
        ({"disk": {"read_bandwidth": 1e6}}, "Probe the arm's storage"),
    ],
)
def test_storage_is_not_blamed_without_a_ceiling_that_it_reached(probes, action):
    first = restored(probes=probes).findings[0]
    assert (first.rule, first.action[: len(action)]) == ("measure-more", action)


def test_a_probe_of_another_device_is_no_ceiling():
    trial = made(evenly(10, 100, 2, cached_tokens=1000), probes={"disk": {"read_bandwidth": 5e7}})

    def first_rule(probed):
        def reads(number):
            return Reads(
                {"./kv": Device(number, "", "ext4", None, "device")}, {number: 10**9}, None
            )

        trial.journal[0].result.cold = ColdRead("./kv", 10**9, reads(probed))
        trial.journal[-1].wake = Wake(reads("8:0"), 10**9)
        return rules(trial.judge().advice)[0]

    assert (first_rule("8:0"), first_rule("8:16")) == ("storage-bound", "measure-more")


@pytest.mark.parametrize(
    "probes",
    [
        {"disk": {"read_bandwidth": 50e6}, "link": {"bandwidth": 52e6}},
        {"disk": {"read_bandwidth": 5e9}, "cards": {"host_to_device": 30e6, "devices": 2}},
    ],
)
def test_a_full_link_is_transfer_and_not_storage(probes):
    storage = {"storage": [{"path": "./kv", "transport": "rdma"}]}
    assert rules(restored(probes=probes, candidate=storage))[0] == "transfer-bound"


@pytest.mark.parametrize(
    ("cached", "reusable", "limits", "rule"),
    [
        (200, 900, {}, "cache-too-small"),
        (200, 220, {}, "no-more-reuse"),
        (800, 950, {}, "cache-could-grow"),
        (800, 810, {}, "no-more-reuse"),
        (950, 1000, {}, "look-at-loading"),
        (800, 950, {"low_hit_rate": "85%"}, "cache-too-small"),
        (800, 950, {"high_hit_rate": "75%"}, "look-at-loading"),
        (800, 800, {"least_reuse": "0%"}, "no-more-reuse"),
        (None, 900, {}, "count-hits"),
    ],
)
def test_the_hit_rate_is_held_against_the_reuse(cached, reusable, limits, rule):
    rows = evenly(10, 100, 1.01 - (cached or 0) / 1000, cached_tokens=cached, reusable=reusable)
    assert {*rules(advised(rows, advice=limits))} - {"compute-bound", "measure-more"} == {rule}


@pytest.mark.parametrize(("probes", "saving"), [({}, 0.875), ({"read_bandwidth": 5e8}, 0.7)])
def test_the_gain_of_a_larger_cache_is_less_the_time_to_read_it(probes, saving):
    """700 of the 800 computed tokens would be read, which at 500 MB/s takes a fifth as long."""
    rows = evenly(10, 100, 0.8, cached_tokens=200, reusable=900)
    first = advised(rows, probes=probes and {"disk": probes}).findings[0]
    assert (first.rule, first.saving) == ("cache-too-small", approx(saving))


@pytest.mark.parametrize(
    ("use", "ttft", "limits", "idle"),
    [
        (0.5, 10, {}, True),
        (0.5, 10, {"idle": "60%"}, False),
        (0.9, 10, {}, False),
        (0.1, 1, {}, False),
    ],
)
def test_cards_are_idle_only_while_there_is_work(use, ttft, limits, idle):
    found = advised(evenly(10, 100, ttft), [("nvml", "", "accelerators.use", use)], advice=limits)
    assert ("idle-cards" in rules(found)) == idle


def test_engines_with_nothing_to_do_are_neither_idle_nor_unexplained():
    """One request at a time keeps one of four engines busy."""
    engine = {"url": [f"http://127.0.0.1:{port}" for port in range(1, 5)]}
    read = [("nvml", "", "accelerators.use", 0.25)]
    found = advised(evenly(100, 100, 1), read, engine=engine)
    assert (parts(found), "idle-cards" in rules(found)) == (approx({"compute": 1}), False)


def test_a_cache_with_no_hits_at_all_is_checked_before_it_is_enlarged():
    first = advised(evenly(10, 100, 1, reusable=900)).findings[0]
    assert (first.rule, "check that it is on" in first.action) == ("cache-too-small", True)


def test_idle_cards_are_not_called_slow():
    found = advised(evenly(10, 100, 10), [("nvml", "", "accelerators.use", 0.1)])
    assert (rules(found)[0], "compute-bound" in rules(found)) == ("idle-cards", False)


def test_the_engines_own_count_of_queueing_stands():
    rates = {"engine.timed": 0.1, "engine.queue_time": 0.6, "engine.prefill_time": 0.1}
    read = [("prometheus.engine", "", *each) for each in rates.items()]
    found = advised(evenly(1, 100, 1) + evenly(9, 100, 9), read)
    assert parts(found) == approx({"queue": 6, "compute": 1, "unknown": 1.2})
    assert rules(found)[0] == "queue-bound"


def test_vllms_timings_are_read_as_counters(samples):
    pages = (it.read_text() for it in (samples / "engines/metrics").iterdir())
    page = next(it for it in pages if "vllm:request_queue_time_seconds_sum" in it)
    found = {signal: it for (signal, _), it in remote.prometheus(page, []).counters.items()}
    names = ["engine.timed", "engine.queue_time", "engine.prefill_time"]
    assert [found[name] for name in names] == approx([12218, 12834.238, 2975.029])


def test_a_client_that_lags_comes_first_though_the_trial_is_invalid():
    verdict = made(evenly(100, 100, 1, send_lag=0.1)).judge()
    assert (verdict.verdict, rules(verdict.advice)[:2]) == (
        "invalid",
        ["client-overloaded", "compute-bound"],
    )
    for advice in (verdict.advice.findings[1], verdict.advice.layout):
        assert "a lead and no proof" in advice.evidence[-1]


def test_a_lagging_client_is_found_though_the_gate_names_only_the_first_arm():
    trial = Trial(COMPARE)
    for arm in trial.plan.arms:
        trial.run(arm, evenly(100, 100, 1, send_lag=0.1), 100)
    found = trial.judge().advice.findings
    assert {it.arm for it in found if it.rule == "client-overloaded"} == {"recompute", "disk"}


@pytest.mark.parametrize(("cached", "rule"), [(144, "no-more-reuse"), (80, "cache-too-small")])
def test_the_last_block_of_a_prompt_is_no_reason_for_a_larger_cache(cached, rule):
    sizes = {"input_tokens": 160, "asked_input": 160, "reusable": 160}
    found = advised(evenly(10, 100, 0.1, cached_tokens=cached, **sizes))
    assert {*rules(found)} - {"compute-bound", "measure-more"} == {rule}


def test_misses_among_several_engines_may_be_the_routers():
    rows = evenly(10, 100, 0.8, cached_tokens=200, reusable=900)
    actions = [advised(rows, nodes=nodes).findings[0].action for nodes in ("", "ab")]
    assert [it.startswith("First check that a prompt") for it in actions] == [False, True]


def test_a_delay_that_requests_do_not_share_is_not_compute():
    """Ten at once take as long as one alone, so nothing was at its ceiling."""
    found = advised([{"sent": 0, "ttft": 1}] * 10, seconds=1)
    assert (parts(found), rules(found)[0]) == (approx({"unknown": 1}), "measure-more")
    assert "no ceiling" in found.splits[-1].basis[0]


@pytest.mark.parametrize("read", [[], [("nvml", "", "accelerators.use", 1.0)]])
def test_cards_are_not_advised_outright_unless_they_were_seen_at_work(read):
    first = advised(evenly(100, 100, 1), read).findings[0]
    assert (first.rule, "A fixed delay" in first.action) == ("compute-bound", not read)


@pytest.mark.parametrize("use", [0.95, 0.0])
def test_cards_that_the_engine_does_not_use_are_not_idle(use):
    cards = dict.fromkeys("1234567", 0.0) | {"0": use}
    found = advised(evenly(100, 100, 1), [("nvml", "", "accelerators.use", cards)])
    assert rules(found) == ["compute-bound", "no-more-reuse"]


@pytest.mark.parametrize(("serving", "ceilings"), [("all", [10e9]), ("gpu-0000", [])])
def test_a_fleets_reads_are_held_against_the_total_of_the_same_nodes(serving, ceilings):
    nodes, gate = fleet.names(4), fleet.probe("fairness >= 0%", only=["pool"])
    content = fleet.plan(4, gate, COMPARE)
    content["engine"]["nodes"] = serving
    content["arms"]["recompute"]["storage"] = ["/pool"]
    run, table = fleet.chat(Turn("G3", "recompute", 0, "disk"), 0, 4)
    table = table.drop_columns("cached_tokens").append_column("cached_tokens", [[16] * 16])
    run.server, run.wake = Server(kv_bytes_per_token=1000), Wake(Reads({}, {"": 10**9}, None), 0)
    evidence = fleet.evidence(content, nodes, *fleet.storage(nodes), run, tables={0: table})
    [split] = judging.judge(evidence).advice.splits
    assert [it.most for it in split.ceilings] == approx(ceilings)


def test_engines_on_one_server_share_its_link():
    engine = {"url": ["http://127.0.0.1:1", "http://127.0.0.1:2"]}
    probes = {"disk": {"read_bandwidth": 50e6}, "link": {"bandwidth": 52e6}}
    storage = {"storage": [{"path": "./kv", "transport": "rdma"}]}
    assert rules(restored(probes=probes, candidate=storage, engine=engine))[0] == "transfer-bound"


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, "local"),
        ({"advice": {"local_capacity": "100 MB"}}, "object"),
        ({"nodes": ["a", "b"], "advice": {"object_bandwidth": "150 MB/s"}}, "both"),
        ({"fields": {"server": Server()}}, "unknown"),
    ],
)
def test_the_layout_follows_from_size_sharing_and_speed(options, kind):
    """500 MB is kept, and restoring pays from 100 MB/s."""
    assert advised(evenly(10, 100, 1, reusable=500), **options).layout.kind == kind


@pytest.mark.parametrize(("other", "kind"), [("b:1", "fabric"), ("a:2", "local")])
def test_conversations_that_move_between_servers_need_an_array(other, kind):
    urls = ["http://a:1", f"http://{other}"]
    trial = Trial(plans.compare(), engine={"url": urls}, advice={"object_bandwidth": "1 MB/s"})
    restore = trial.plan.workloads["restore"]
    trial.plan.workloads["restore"] = restore.model_copy(
        update={"fill_on": urls[0], "wake_on": urls[1]}
    )
    trial.run("recompute", evenly(2, 10, 1, reusable=1000), 10, workload="restore")
    assert trial.judge().advice.layout.kind == kind


def test_every_sentence_can_be_translated():
    found = restored(probes={"disk": {"read_bandwidth": 62.5e6}})
    said = [found.layout.title, *found.layout.evidence, *found.splits[-1].basis]
    for it in found.findings:
        said += [it.title, it.action, it.gain, *it.evidence]
    assert {type(it) for it in said} == {Phrase}


TOKENS = st.none() | st.sampled_from([0, 1, 500, 1000, 5000])
ROW = st.fixed_dictionaries(
    {
        "sent": st.floats(0, 100),
        "ttft": st.sampled_from([0, 1e-4, 1, 50]),
        "ttft_lag": st.sampled_from([0, 2]),
        "input_tokens": TOKENS,
        "cached_tokens": TOKENS,
        "reusable": TOKENS.filter(lambda it: it is not None),
        "streamed": st.booleans(),
        "error": st.sampled_from([None, None, "cut"]),
    }
)


@given(st.lists(ROW, max_size=3), st.sampled_from([0, 0.5]))
def test_whatever_a_server_says_the_parts_add_up_and_the_verdict_can_be_read_back(rows, use):
    read = [("nvml", "", "accelerators.use", use), ("host", "", "disk.read_bandwidth", 1e6)]
    verdict = made(rows, read, probes={"disk": {"read_bandwidth": 1e8}}).judge()
    for split in verdict.advice.splits:
        assert (sum(split.parts.values()), min(split.parts.values()) >= 0) == (
            approx(split.ttft),
            True,
        )
    saved = msgspec.json.encode(verdict, enc_hook=plain)
    assert msgspec.json.decode(saved, type=type(verdict)) == verdict
