import time
from collections import Counter
from itertools import cycle, product, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import fleet, plans
from support.machines import tree

from seatrial.errors import BadInput
from seatrial.evidence import requests, telemetry
from seatrial.evidence.records import Server, Turn, Wake
from seatrial.evidence.rundir import RunDirectory
from seatrial.evidence.storage import Device, Reads, Volume
from seatrial.judge import senders, sharing
from seatrial.judge.trial import judge
from seatrial.measure import devices, volumes
from seatrial.nodes import Fleet, LocalNode, Lost
from seatrial.plan import reader
from seatrial.plan.cluster import rounds, scales, select
from seatrial.plan.telemetry import Telemetry
from seatrial.trial import clocks, preflight
from seatrial.trial.changes import Changes
from seatrial.trial.context import Context, Invalid
from seatrial.trial.monitor import Monitor
from seatrial.trial.station import Station

NODES = fleet.names(8)


def gate(content, *journal, nodes=NODES, tables=None):
    return judge(fleet.evidence(content, nodes, *journal, tables=tables)).gates[0]


def verdicts(found):
    return [result.verdict for result in found.results]


@given(st.integers(2, 300))
def test_pairs_are_disjoint_and_few_and_give_each_node_several_partners(count):
    nodes = fleet.names(count)
    played = list(rounds(nodes))
    for peers in played:
        assert len({*peers, *peers.values()}) == 2 * len(peers) == count - count % 2
    pairs = {pair for peers in played for pair in peers.items()}
    assert pairs == {(peer, node) for node, peer in pairs}
    partners = Counter(node for node, _ in pairs)
    assert min(partners[node] for node in nodes) >= min(2, count - 1)
    assert len(played) <= 2 * max(3, count.bit_length())


def test_nodes_are_chosen_in_the_order_named_and_probed_in_doublings():
    assert select(["GPU-0002", "all"], NODES[:3]) == ["gpu-0002", "gpu-0000", "gpu-0001"]
    assert [scales(1), scales(4), scales(6)] == [[1], [1, 2, 4], [1, 2, 4, 6]]


def test_a_criterion_holds_on_every_node_or_on_the_total():
    records = fleet.inspections(NODES)
    records[5].host.accelerators.append(fleet.CARD)
    records[6].host.accelerators.pop()
    content = fleet.plan(
        8,
        plans.inspect(
            "accelerators.count == 8",
            "total.accelerators.count == 64",
            "accelerators.count <= 8",
            "accelerators.model == X3*",
        ),
    )
    found = gate(content, *records)
    assert verdicts(found) == ["fail", "pass", "fail", "pass"]
    assert found.results[0].detail.startswith("On gpu-0005, gpu-0006:")
    assert found.nodes.failing == ["gpu-0005", "gpu-0006"]
    assert found.nodes.rows["gpu-0006"]["accelerators.count"] == 7


def test_one_node_that_gives_no_value_or_no_record_is_no_pass():
    records, content = (
        fleet.inspections(NODES),
        fleet.plan(8, plans.inspect("accelerators.count >= 8")),
    )
    assert gate(content, *records).verdict == "pass"
    assert "no record from gpu-0007" in gate(content, *records[:-1]).checks[0].detail
    assert gate(content, *records[:-1]).verdict == "invalid"
    assert gate(content, *records[:-1], nodes=NODES[:-1]).verdict == "fail"
    records[2].host.accelerators = None
    assert gate(content, *records).verdict == "invalid"


def test_the_card_link_or_drive_that_is_unlike_its_peers_is_named():
    records = fleet.inspections(NODES)
    records[1].host.accelerators[3].firmware = "0.9"
    records[2].host.nics[4].mtu = 1500
    records[3].host.drives[5].model = "D5"
    records[4].host.memory //= 2
    records[5].host.memory -= 10**9
    records[6].host.drives.reverse()
    found = gate(fleet.plan(8, plans.inspect("nodes.outliers == 0")), *records)
    assert found.verdict == "fail"
    assert found.nodes.outliers == {
        "gpu-0001": ["accelerators.firmware (3) is 0.9, and usually 1.0."],
        "gpu-0002": ["nics.mtu (eth4) is 1,500, and usually 9,000."],
        "gpu-0003": ["drives.model (nvme5) is D5, and usually D7."],
        "gpu-0004": ["memory.total is 1 TB, and usually 2 TB."],
    }


def test_nodes_that_take_turns_are_not_credited_with_the_sum_of_their_rates():
    content = fleet.plan(
        8,
        fleet.probe(
            "total.read_bandwidth >= 9.9 GB/s", "n2.total.read_bandwidth >= 9.9 GB/s", only=["pool"]
        ),
    )
    assert verdicts(gate(content, *fleet.storage(NODES))) == ["pass", "pass"]
    found = gate(content, *fleet.storage(NODES, late=lambda node: 5 * (node == NODES[-1])))
    assert (verdicts(found), found.results[0].value) == (["fail", "pass"], pytest.approx(5e9))
    doubtful = [replace(it, clock_error=0.5) for it in fleet.storage(NODES)]
    assert gate(content, *doubtful).results[0].value == pytest.approx(10e9 * 5 / 6)
    assert gate(content, *list(fleet.storage(NODES))[:-1]).verdict == "invalid"


def test_a_starved_node_shows_in_fairness_though_the_total_holds():
    content = fleet.plan(
        8,
        fleet.probe(
            "total.read_bandwidth >= 7 GB/s",
            "fairness >= 80%",
            "read_bandwidth >= 0.5 GB/s",
            only=["pool"],
        ),
    )
    found = gate(content, *fleet.storage(NODES, lambda node, _: 1e8 if node == NODES[3] else 1e9))
    assert (verdicts(found), list(found.nodes.outliers)) == (["pass", "fail", "fail"], [NODES[3]])
    assert found.results[1].value == pytest.approx(0.1 / (7.1 / 8))


@pytest.mark.parametrize("end", [0, 1])
def test_a_slow_link_is_blamed_on_its_own_node_and_not_its_partners(end):
    content = fleet.plan(8, fleet.probe("bandwidth >= 40 GB/s", only=["fabric"]))
    found = gate(
        content, *fleet.network(NODES, lambda *pair: 5e9 if pair[end] == NODES[4] else 50e9)
    )
    assert (found.verdict, list(found.nodes.outliers)) == ("fail", [NODES[4]])


def test_a_slow_path_between_sound_nodes_fails_with_no_node_blamed():
    content = fleet.plan(
        8, fleet.probe("bandwidth >= 40 GB/s", "link_bandwidth >= 40 GB/s", only=["fabric"])
    )
    slow = next(iter(next(rounds(NODES)).items()))
    found = gate(content, *fleet.network(NODES, lambda *pair: 5e9 if pair == slow else 50e9))
    assert (verdicts(found), found.nodes.outliers) == (["fail", "pass"], {})


def test_a_comparison_of_probes_counts_rounds_and_not_nodes():
    compare = plans.compare(
        "read_bandwidth improves >= 50%",
        workloads=[],
        pairs=1,
        probes={"pool": fleet.PROBES["pool"]},
    )
    records = [
        record
        for arm, rate in [("recompute", 1e9), ("disk", 2e9)]
        for record in fleet.storage(
            NODES, lambda *_, rate=rate: rate, turn=Turn("G3", arm, 0, "disk")
        )
    ]
    assert gate(fleet.plan(8, compare), *records).verdict == "inconclusive"


def compared(count, candidate=lambda _: 0.1, nodes=None, **more):
    content = fleet.plan(count, plans.compare("ttft.p50 improves >= 25%", workloads=["chat"]))
    runs = [
        fleet.chat(
            Turn("G3", arm, pair, "disk"),
            number,
            count,
            candidate if arm == "disk" else lambda _: 0.2,
            **more,
        )
        for number, (pair, arm) in enumerate(product(range(3), ["recompute", "disk"]))
    ]
    return gate(
        content,
        *(run for run, _ in runs),
        nodes=nodes or fleet.names(count),
        tables={run.number: it for run, it in runs},
    )


def test_a_node_that_answers_nothing_fails_however_few_of_the_requests_were_its_own():
    assert compared(200).verdict == "pass"
    found = compared(200, lambda sender: None if sender == 7 else 0.3 if sender == 9 else 0.1)
    assert (found.verdict, found.nodes.failing, list(found.nodes.outliers)) == (
        "fail",
        ["gpu-0007"],
        ["gpu-0009"],
    )


def test_senders_whose_clocks_disagree_or_who_are_missing_prove_nothing():
    assert [it.name for it in compared(8, clock_error=0.1).checks if not it.holds] == [
        "One schedule"
    ]
    assert compared(8, nodes=fleet.names(9)).verdict == "invalid"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: it["arms"]["disk"].pop("nodes"), "say where this runs"),
        (lambda it: it["cluster"].pop("shared"), 'list ./kv under "cluster.shared"'),
        (lambda it: it["cluster"].update(per_node="/pool/"), "cannot be both"),
        (lambda it: it["cluster"].update(address="ray://head:10001"), "not the head's address"),
        (lambda it: it["cluster"].update(senders="gpu-0001"), "each node's own"),
        (lambda it: it["engine"].update(url=["http://127.0.0.1:80", "http://a:80"]), "not both"),
        (lambda it: it.pop("cluster"), '"nodes" needs a "cluster"'),
        (lambda it: it["cluster"].update(count=1), "probed in pairs"),
        (lambda it: it["engine"].update(url="http://router:80"), 'use "fill_on"'),
        (lambda it: it["cluster"].update(shared="/pool", per_node="./kv"), "no other node can restore"),
        (lambda it: it["gates"][0]["require"].append("n3.fairness >= 80%"), "unknown metric"),
        (lambda it: it["gates"][0]["probes"].update(up={"kind": "engine", "path": "/pool", "nodes": "all"}), "engine.nodes"),
        (lambda it: it["gates"][0]["probes"].update(fabric={"kind": "network", "reverse": True}), 'goes with a "host"'),
        (lambda it: it["gates"].append(plans.soak("faults == 0", disruptions={"cut": {"every": "0.5s", "apply": "x"}})), "say where this runs"),
        (lambda it: it["gates"].append(plans.soak("faults == 0", disruptions={"cut": {"every": "0.5s", "restart": True, "nodes": "a"}})), "on every node"),
    ],
)  # fmt: skip
def test_a_plan_that_is_unsafe_or_unclear_on_a_cluster_is_refused(tmp_path, change, cause):
    content = fleet.plan(8, fleet.probe("n4.fairness >= 80%"), plans.compare())
    content["workloads"]["restore"]["migrate"] = True
    reader.read(plans.write(tmp_path, content))
    change(content)
    with pytest.raises(BadInput, match=cause):
        reader.read(plans.write(tmp_path, content))


def local(name):
    node = LocalNode(Station(name))
    node.name = name
    return node


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: it["workloads"]["chat"].update(concurrency=2), "leave some of 3 nodes"),
        (lambda it: it["engine"].update(nodes="a"), "two nodes or more"),
        (lambda it: it["gates"].append(fleet.probe("bandwidth >= 0", only=[]) | {"probes": {"it": {"kind": "network", "nodes": "a"}}}), "pairs needs two"),
    ],
)  # fmt: skip
def test_a_plan_that_would_leave_a_node_untried_is_refused(tmp_path, change, cause):
    content = fleet.plan(3, plans.compare(workloads=["chat", "restore"]))
    content["workloads"]["restore"] |= {"migrate": True, "conversations": 3}
    change(content)
    with pytest.raises(BadInput, match=cause):
        preflight.check(reader.read(plans.write(tmp_path, content)), Fleet(map(local, "abc")))


def test_an_error_names_every_node_that_had_it_and_a_lost_node_comes_first():
    def fail(station, causes):
        if cause := causes.get(station.name):
            raise cause

    nodes, full = Fleet(map(local, "abc")), OSError(28, "No space")
    with pytest.raises(BadInput, match="On a, c: No space"):
        nodes.ask(fail, {"a": full, "c": full})
    with pytest.raises(Lost, match="c stopped answering"):
        nodes.ask(fail, {"a": full, "c": Lost()})


def test_a_clock_offset_is_bounded_whatever_the_route():
    readings = iter([0, 103, 4, 10, 110.5, 11, 20, 121, 29, 30, 131, 33, 40, 141, 43])
    assert clocks.offsets(Fleet([local("a")]), lambda: next(readings)) == {"a": (100, 0.5)}


@pytest.mark.parametrize(("takes", "later", "times"), [(0.02, 5, 2), (5, 5, 1), (5, 31, 2)])
def test_clocks_are_measured_as_often_as_is_cheap(monkeypatch, takes, later, times):
    timer, began, passed = clocks.Clocks(Fleet([local("a")]), 0), [], []
    monkeypatch.setattr(timer, "now", lambda: sum(passed))

    def offsets(*_):
        began.append(timer.now())
        passed.append(takes)
        return {"a": (0, 0.001)}

    monkeypatch.setattr(clocks, "offsets", offsets)
    timer.set()
    passed.append(later)
    assert timer.set() == pytest.approx(0.001 + 100e-6 * (timer.now() - began[-1]))
    assert len(began) == times


ARRAY = Volume("one", "ext4", "/dev/nvme1n1", False, "uuid", ["rdma"], ["eui.1"])


@pytest.mark.parametrize(
    ("both", "second", "collides"),
    [
        ({}, {}, True),
        ({}, {"id": None, "filesystem": ""}, True),
        ({"transports": ["pcie"]}, {}, True),
        ({"namespaces": []}, {}, True),
        ({"namespaces": [], "transports": ["rbd"]}, {}, True),
        ({}, {"read_only": True}, True),
        ({"read_only": True}, {}, False),
        ({}, {"kernel": "one"}, False),
        ({}, {"namespaces": ["eui.2"]}, False),
        ({}, {"id": "another logical volume"}, False),
        ({"filesystem": "gfs2"}, {}, False),
        ({"transports": ["virtio"], "namespaces": []}, {}, False),
        ({"transports": ["pcie"], "namespaces": ["nvme.1b36-same"]}, {}, False),
    ],
)
def test_one_local_filesystem_under_two_kernels_is_a_collision(both, second, collides):
    first = replace(ARRAY, **both)
    other = replace(first, **{"kernel": "two"} | second)
    assert any(sharing.collisions({"a": [first], "b": [other]})) == collides


def test_a_canary_shows_that_a_namespace_cannot_be_a_pool():
    assert any(sharing.cannot_be_shared("/pool", "a", ARRAY))
    assert not any(
        sharing.cannot_be_shared("/pool", "a", Volume("one", "nfs4", "head:/pool", False))
    )


@pytest.mark.parametrize(
    ("line", "namespace"),
    [
        ("mount /mnt/array", "eui.1 partition 1"),
        ("nvme connect-all && mount -a", "eui.1 partition 1"),
        ("mount $DISK /mnt/x 2> /dev/null", "eui.2"),
        ("mount UUID=abc /mnt/x", "eui.1 partition 1"),
        ("mount /dev/nvme1n1p1 /a || mount /dev/nvme1n2 /a", None),
        ("blockdev --setra 4096 /dev/nvme1n1 && mount /dev/nvme1n2 /a", "eui.2"),
        ("mount -o ro nas:/models /models && mount /dev/nvme1n2 /a", "eui.2"),
        ("mount /dev/nvme9n9 /mnt/x", None),
        ("blockdev --setra 4096 /dev/nvme1n2", None),
    ],
)
def test_what_a_hook_would_mount_is_known_before_it_runs(tmp_path, line, namespace):
    one, two = "sys/devices/nvme1/nvme1n1", "sys/devices/nvme1/nvme1n2"
    files = {
        f"{one}/wwid": "eui.1\n",
        f"{two}/wwid": "eui.2\n",
        f"{one}/nvme1n1p1/partition": "1\n",
        f"{one}/device/transport": "rdma\n",
    }
    files |= {
        "proc/sys/kernel/random/boot_id": "k\n",
        "etc/fstab": "# none\nUUID=abc /mnt/array/ xfs noauto 0 0\n",
    }
    links = {
        "sys/class/block/nvme1n1p1": f"{one}/nvme1n1p1",
        "sys/class/block/nvme1n2": two,
        "dev/disk/by-uuid/abc": "dev/nvme1n1p1",
    }
    found = volumes.intended(line, {"DISK": "/dev/nvme1n2"}, tree(tmp_path, files, links))
    assert [(it.namespaces, it.read_only) for it in found] == [([namespace], False)] * bool(
        namespace
    )
    assert [(it.id, it.transports) for it in found if "partition" in namespace] in (
        [],
        [("abc", ["rdma"])],
    )


def test_one_nodes_reads_from_elsewhere_do_not_vouch_for_anothers_device():
    def reads(id, by_device, by_engine):
        return Reads({"/kv": Device(id, "", "ext4", None, "device")}, {id: by_device}, by_engine)

    found = devices.total({"a": reads("8:0", 100, 100), "b": reads("8:16", 0, 100)})
    assert (found.by_device, found.by_engine) == ({"8:0": 100}, 100)
    assert devices.total({"a": reads("8:0", 1, 1), "b": reads("8:0", 1, None)}).by_engine is None


def test_telemetry_is_handed_over_once_and_whole(tmp_path):
    spool = telemetry.drained(tmp_path)
    for hour in range(3):
        telemetry.append(tmp_path, [telemetry.Sample(3600 * hour, "cpu")])
    with max(tmp_path.iterdir()).open("ab", buffering=0) as file:
        file.write(b'{"at":7300,')
        assert [it.at for it in next(spool)] == [0, 3600, 7200]
        file.write(b'"source":"cpu"}\n')
    assert ([it.at for it in next(spool)], next(spool), len(list(tmp_path.iterdir()))) == (
        [7300],
        [],
        2,
    )
    hot = {"accelerators.temperature": 90}
    assert telemetry.over_nodes({"a": hot | {"memory.used": 1}, "b": {"memory.used": 2}}) == {
        "memory.used": 3
    }


def test_each_node_samples_its_own_exporters_and_the_driver_the_rest():
    settings = Telemetry(
        prometheus={"cards": "http://127.0.0.1:9400", "array": "http://array:9100"},
        power={"ipmi": True},
    )
    ours, theirs = settings.divided(160)
    assert (list(ours.prometheus), ours.power.ipmi, ours.interval) == (["array"], False, 1)
    assert (list(theirs.prometheus), theirs.power.ipmi, theirs.interval) == (["cards"], True, 10)


@pytest.mark.parametrize(("cached", "read", "short"), [(32, 3200, 0), (0, 3200, 1), (32, 100, 1)])
def test_a_restore_must_be_cold_on_every_node(cached, read, short):
    wake = Wake(Reads({}, {}, None), 0, by_node={"a": 3200, "b": read})
    run = replace(
        fleet.chat(Turn("G3", "disk"), 0, 2)[0], wake=wake, server=Server(kv_bytes_per_token=100)
    )
    table = requests.table(
        [
            requests.Request(n, 0, input_tokens=32, cached_tokens=it, sender=n)
            for n, it in enumerate([32, cached])
        ]
    )
    found = senders.each_was_cold(run, table, table, ["a", "b", "sent nothing"])
    assert [check.detail[:5] for check in found] == ["On b,"] * short


def test_a_node_that_sent_nothing_has_not_passed():
    content = fleet.plan(8, plans.compare("ttft.p50 worsens <= 25%", workloads=["chat"]))
    runs = [
        fleet.chat(Turn("G3", arm, pair, "disk"), n, 8)
        for n, (pair, arm) in enumerate(product(range(3), ["recompute", "disk"]))
    ]
    tables = {
        run.number: it.set_column(1, "sender", it["retries"].cast("int16")) for run, it in runs
    }
    found = gate(content, *(run for run, _ in runs), tables=tables)
    assert (found.verdict, found.checks[-1].detail[:33]) == (
        "invalid",
        "There is no record from gpu-0001,",
    )


@pytest.mark.parametrize(
    ("point", "visible", "mounted"),
    [("/pool/deep", False, "a"), ("/srv/array", False, "ab"), ("/weights", False, "ab"), ("/srv/array", True, "")],
)  # fmt: skip
def test_a_hook_that_mounts_one_namespace_everywhere_is_stopped(
    tmp_path, monkeypatch, point, visible, mounted
):
    """The mounts are emulated: a node has the namespace mounted if its hook has run."""
    turn = cycle("abcd")

    def everything():
        node = next(turn)
        return {point: replace(ARRAY, kernel=node)} if (tmp_path / node).exists() else {}

    monkeypatch.setattr(volumes, "everything", everything)
    monkeypatch.setattr(
        volumes, "intended", lambda _, env: [replace(ARRAY, kernel=env["SEATRIAL_NODE"])] * visible
    )
    content = fleet.plan(4, plans.compare())
    content["arms"]["disk"] |= {"apply": "touch $SEATRIAL_NODE", "revert": "rm $SEATRIAL_NODE"}
    made = fleet.evidence(content, list("abcd"))
    directory = RunDirectory(tmp_path / "run", made.plan)
    context = Context(
        made.plan, tmp_path, Fleet(map(local, "abcd")), directory, made.environment, print
    )
    with context.hooks.ledgers():
        with pytest.raises(Invalid, match="corrupt"):
            Changes(context).move_to("disk")
        assert sorted(path.name for path in tmp_path.glob("?")) == list(mounted)
        assert (context.hooks.undo_all(), list(tmp_path.glob("?"))) == ([], [])


def test_a_live_limit_sees_the_nodes_that_report_and_names_those_that_do_not(tmp_path):
    nodes = Fleet(map(local, "abc"))
    heat = {
        "a": {"accelerators.temperature": {"0": 60}},
        "b": {"accelerators.temperature": {"0": 105}},
        "c": {},
    }
    nodes.ask(
        lambda it: it.kept.update(
            telemetry=repeat([telemetry.Sample(0, "cards", 1, heat[it.name])])
        )
    )
    (tmp_path / telemetry.FOLDER).mkdir()
    monitor = Monitor(nodes, clocks.Clocks(nodes, time.monotonic()), tmp_path)
    assert monitor.reading("accelerators.temperature", nodes.names) == (105, ["c"])
    assert monitor.reading("meter.power", nodes.names) == (None, nodes.names)
