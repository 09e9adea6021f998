"""Inventories and audits of an emulated server: a sysfs tree, and scripts for its tools."""

import time

import pytest
from support import machines
from support.cli import seatrial
from support.machines import CARD, DRIVE, NIC, OTHER, PORT, SWITCH, server, tool, tree

from seatrial.errors import BadInput
from seatrial.judge import audit, inventory
from seatrial.measure import host
from seatrial.measure.host import capture, outputs
from seatrial.metrics import HOST
from seatrial.metrics.host import AUDITED

NET, RDMA, NVME = "sys/class/net/eth1", "sys/class/infiniband/mlx5_0/ports/1", "sys/class/nvme"
XGMI_DOWN = [{"gpu": 0, "link_status": ["U", "U"]}, {"gpu": 1, "link_status": ["U", "D"]}]
SLOW = "16.0 GT/s PCIe"
# The rule, what it says, and the one thing that is wrong with the server.
FAULTS = [
    ("cards", "fail", {"says": {"amd-smi": [machines.amd_card(0, CARD)]}}),
    ("siblings", "fail", {"card": {"vram": {"size": "98304 MB"}}}),
    ("siblings", "fail", {"card": {"asic": {"market_name": "Test 250"}}}),
    ("ecc", "fail", {"card": {"ecc": {"total_uncorrectable_count": 2}}}),
    ("ecc", "fail", {"files": {"sys/devices/system/edac/mc/mc0/ue_count": "1"}}),
    ("ecc", "unchecked", {"card": {"ecc": "N/A"}}),
    ("throttling", "fail", {"card": {"power": {"throttle_status": "THROTTLED"}}}),
    ("card_links", "fail", {"says": {"xgmi": XGMI_DOWN}}),
    ("card_links", "unchecked", {"says": {"xgmi": ""}}),
    ("pcie_width", "fail", {"files": {f"{CARD}/current_link_width": "8"}}),
    ("pcie_width", "fail", {"files": {f"{SWITCH}/current_link_width": "8"}}),
    ("pcie_width", "unchecked", {"files": {f"{CARD}/current_link_width": "255"}}),
    ("pcie_speed", "fail", {"files": {f"{NIC}/current_link_speed": SLOW}}),
    ("pcie_speed", "fail", {"files": {f"{CARD}/current_link_speed": SLOW}}),
    ("pcie_speed", "warn", {"files": {f"{DRIVE}/max_link_speed": "64.0 GT/s PCIe"}}),
    (
        "pcie_speed",
        "unchecked",
        {"files": {f"{OTHER}/current_link_speed": SLOW}, "card": {"usage": 0}},
    ),
    ("numa", "warn", {"files": {f"{NIC}/numa_node": "1"}}),
    ("numa", "warn", {"files": {f"{DRIVE}/numa_node": "1"}}),
    ("acs", "warn", {"files": {f"{PORT}/config": machines.config(0b11101)}}),
    ("acs", "unchecked", {"files": {f"{PORT}/config": bytes(64)}}),
    ("iommu", "warn", {"files": {f"{CARD}/iommu_group/type": "DMA-FQ"}}),
    ("gds", "warn", {"says": {"gdscheck": "GDS release version: 1\nPlatform verification failed"}}),
    ("ports", "fail", {"files": {f"{RDMA}/state": "1: DOWN"}}),
    ("ports", "fail", {"files": {f"{NET}/carrier": "0"}}),
    ("mtu", "warn", {"files": {f"{NET}/mtu": "1500"}}),
    ("pfc", "warn", {"says": {"dcb": "prio-pfc 0:off 3:off"}}),
    ("pfc", "unchecked", {"says": {"dcb": ""}}),
    ("ecn", "warn", {"files": {f"{NET}/ecn/roce_rp/enable/3": "0"}}),
    ("nvmeof", "fail", {"files": {f"{NVME}/nvme2/state": "connecting"}}),
    ("nvmeof", "warn", {"files": {f"{NVME}/nvme2/subsysnqn": "another"}}),
    ("queues", "warn", {"files": {"sys/block/nvme0n1/queue/scheduler": "none [bfq]"}}),
    ("queues", "warn", {"files": {f"{NVME}/nvme1/sqsize": "15"}}),
    ("drives", "fail", {"says": {"nvme": {"critical_warning": {"value": 4}, "media_errors": 0}}}),
    ("drives", "unchecked", {"says": {"nvme": ""}}),
    ("raid", "fail", {"files": {"sys/block/md0/md/degraded": "1"}}),
]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


def test_a_sound_server_sets_off_no_rule(root):
    found = host.inspect(root=server(root))
    # amd-smi gives no word on a card's health.
    assert [(it.rule, it.status) for it in audit.findings(found)] == [("cards", "unchecked")]
    tally = inventory.tally(found)
    assert all(HOST.find(name) for name in [*tally.values, *tally.texts])
    expected = {
        "memory.total": 1 << 20,
        "numa.count": 2,
        "accelerators.count": 2,
        "accelerators.memory": 192 << 30,
        "accelerators.pcie_width": 16,
        "accelerators.links": 2,
        "nics.400g.count": 1,
        "rdma.800g.count": 0,
        "rdma.speed": 50e9,
        "drives.count": 1,
        "drives.capacity": 1_024_000_000,
        "drives.wear": 0.03,
        "nvmeof.paths": 2,
        "audit.failures": 0,
    }
    assert {name: tally.values[name] for name in expected} == expected
    assert (tally.texts["drives.model"], tally.texts["rdma.firmware"]) == (["Test SSD"], ["28.1"])


@pytest.mark.parametrize(("rule", "status", "fault"), FAULTS)
def test_each_fault_sets_off_its_rule_alone(root, rule, status, fault):
    found = host.inspect(root=server(root, **fault))
    said = [it for it in audit.findings(found) if not it.evidence.startswith("Health is not")]
    assert {(it.rule, it.status) for it in said} == {(rule, status)}
    values = inventory.tally(found).values
    assert (values["audit.failures"] > 0) == (status == "fail")
    assert (f"audit.{rule}" in values) == (status != "unchecked")
    assert all(it.fix or status == "unchecked" for it in said)


def test_every_rule_has_a_metric_and_a_fault():
    fired = {rule for rule, status, _ in FAULTS if status != "unchecked"}
    assert fired == set(AUDITED) == {rule.__name__ for rule in audit.RULES}


@pytest.mark.parametrize("script", ["exit 1", "echo Usage: amd-smi", "echo '[{\"gpu\": 0'", None])
def test_cards_that_no_tool_describes_are_unknown(root, script):
    (server(root) / "bin/amd-smi").unlink()
    if script:
        tool(root / "bin", "amd-smi", script)
    found = host.inspect(root=root)
    assert not {"accelerators.count", "audit.failures"} & inventory.tally(found).values.keys()
    assert "no vendor's tool describes" in " ".join(inventory.caveats(found))


def test_no_cards_is_zero_but_no_sysfs_is_unknown(root):
    assert host.inspect(root=root).accelerators is None
    assert host.inspect(root=tree(root, {"sys/kernel/x": ""})).accelerators == []


def test_another_vendors_broken_tool_hides_no_card(root):
    tool(server(root) / "bin", "npu-smi", "echo no device >&2; exit 1")
    found = host.inspect(root=root)
    assert len(found.accelerators) == 2
    assert found.unread["cards-ascend"] == "npu-smi exited with 1: no device"


def test_what_was_saved_reads_back_the_same(root):
    taken = capture.take(root=server(root, files={f"{PORT}/config": machines.config(4)}))
    capture.save(taken, root / "saved")
    assert outputs.saved(root / "saved") == outputs.combine(taken)
    with pytest.raises(BadInput, match="not empty"):
        capture.save(taken, root / "saved")


def test_a_path_is_traced_to_its_drives(root):
    files = {"proc/self/mountinfo": "1 0 9:0 / / rw - xfs /dev/md0 rw\n", "sys/md0/stat": "1"}
    links = {"sys/dev/block/9:0": "sys/md0", "sys/md0/slaves/a": "sys/nvme1n1"}
    tree(root, files | {"sys/nvme1n1/device/transport": "tcp"}, links)
    assert host.inspect([root], root).paths == {
        str(root): "xfs on /dev/md0, made of nvme1n1, over tcp"
    }


def test_readings_leave_out_what_any_card_lacks_and_never_hang(root, monkeypatch):
    server(root, card={"ecc": "N/A"})
    assert host.readings() == {"accelerators.memory_used": 2 << 30, "accelerators.temperature": 61}
    tool(root / "bin", "amd-smi", "sleep 60")
    monkeypatch.setattr(host, "_READING_TIMEOUT", 0.1)
    began = time.monotonic()
    assert (host.readings(), time.monotonic() - began < 10) == ({}, True)


def test_emulated_nvml_and_a_lost_card(root, monkeypatch):
    tool(root / "bin", "nvidia-smi", "")
    tree(root, {"pynvml.py": machines.NVML})
    monkeypatch.setenv("PYTHONPATH", str(root), prepend=":")
    cards = host.inspect(root=root).accelerators
    assert [(it.address, it.power, it.throttled, it.ecc_uncorrected) for it in cards] == [
        ("0000:00:00.0", 300, [], None),
        ("0000:01:00.0", 300, ["hw_thermal_slowdown"], None),
    ]
    monkeypatch.setenv("LOST", "1")
    assert host.inspect(root=root).accelerators is None


def test_the_command_judges_saved_output(root):
    saved = root / "saved"
    capture.save(capture.take(root=server(root)), saved)
    require = ["--require", "accelerators.model == Test*", "--require", "accelerators.count == 8"]
    done = seatrial("inspect", "--from", saved, *require)
    assert (done.returncode, "fail: accelerators.count == 8 (2)" in done.stdout) == (1, True)
    done = seatrial("inspect", "--from", tree(root, {"x": "hello"}) / "x", "--json")
    assert (done.returncode, done.json["metrics"]) == (2, {})


def test_a_card_that_the_bus_does_not_show_passes_no_pcie_rule(root):
    found = host.inspect(root=server(root, files={f"{OTHER}/class": "0xff0000"}))
    rules = {f"audit.{it}" for it in ["pcie_width", "pcie_speed", "numa", "acs", "iommu"]}
    assert not rules & inventory.tally(found).values.keys()


@pytest.mark.parametrize(("parent", "ports"), [(NIC, 1), (PORT, 2)])
def test_virtual_functions_are_not_more_ports(root, parent, ports):
    parent = f"sys/bus/pci/devices/{parent}"
    tree(server(root), {}, {"sys/class/infiniband/mlx5_0/device": f"sys/bus/pci/devices/{NIC}"})
    for at in range(1, 4):
        nic, rdma = f"sys/class/net/eth1v{at}", f"sys/class/infiniband/mlx5_{at}"
        links = {f"{it}/device/physfn": parent for it in (nic, rdma)}
        tree(root, {f"{nic}/carrier": "1", f"{rdma}/ports/1/state": "4: ACTIVE"}, links)
    values = inventory.tally(host.inspect(root=root)).values
    assert (values["nics.count"], values["rdma.count"]) == (ports, ports)
