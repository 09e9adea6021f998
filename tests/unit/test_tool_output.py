"""Each reader of a tool's output: on our own fixtures, and on real output where it is at hand."""

import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.machines import tree

from seatrial.errors import BadInput
from seatrial.judge import audit, inventory
from seatrial.measure import host
from seatrial.measure.host import capture, outputs

BOX = "| 3  Z9  {}| 0000:AB:00.0 {}| 0 |\n| N/A 51C P0 70W / 300W | 10MiB / 2048MiB | 25% Default |"
# Each tells of one card: a Z9 with 2 GiB, at 51 degrees, 70 W and 25%.
CARDS = {
    "Huawei": "| npu-smi 1.0 Version: 1.0 |\n| 3 Z9 | OK | 70.0 51 0 / 0 |\n"
    "| 0 | 0000:AB:00.0 | 25 0 / 0 10 / 2048 |",
    "Cambricon": "| CNMON v1 Driver v1 |\n| 3 / Z9 v1 | 0000:AB:00.0 | 25% 0 |\n"
    "| 0% 51C 70 W/ 300 W | 10 MiB/ 2048 MiB | N/A Default |",
    "Moore Threads": "mthreads-gmi:1 Driver Version:1\n3 Z9 |00000000:AB:00.0 |25% 10MiB(2048MiB)\n"
    " Physical |16x(16x) |51C YES",
    "MetaX": "| MX-SMI 2 Kernel Mode Driver Version: 1 |\n| 3 Z9 | 3 Off | 0000:ab:00.0 | 25% x |\n"
    "| 70W / 300W | 51C P0 | 10/2048 MiB | Available |",
    "Iluvatar": "| IX-ML: 1 Driver Version: 1 |\n" + BOX.format("", ""),
    "Kunlunxin": "| XPU-SMI XPU-RT Version: 1 |\n"
    + BOX.format("N/A ", "N/A ")
    + "\n| | 1MiB / 9MiB |",
    "Intel": "| HL-SMI Version: 1 |\n" + BOX.format("N/A ", "N/A "),
    "Biren": "| BR-SMI 1 |\n" + BOX.format("", "").replace("N/A 51C", "51"),
    "Enflame": "|EFSMI V1 Driver Ver: 1 |\n| 3 Z9 | 1.1 | 00:ab:00.0 Enable |\n"
    "| 51 C Active 70W 300W | 2048MiB Disable| 25.0% 1 |",
    "AMD": "GPU: 3\n  ASIC:\n    MARKET_NAME: Z9\n  BUS:\n    BDF: 0000:ab:00.0\n  VRAM:\n"
    "    SIZE: 2048 MB\n  USAGE:\n    GFX_ACTIVITY: 25 %\n  TEMPERATURE:\n    EDGE: 51 °C\n"
    "  POWER:\n    SOCKET_POWER: 70 W",
    "Hygon": json.dumps(
        {
            "card3": {
                "Card Series": "Z9",
                "PCI Bus": "0000:AB:00.0",
                "DCU use (%)": "25",
                "vram Total Memory (MiB)": "2048",
                "Average Graphics Package Power (W)": "70.0",
                "Temperature (Sensor edge) (C)": "51.0",
            }
        }
    ),
    "NVIDIA": '<nvidia_smi_log><gpu id="00000000:AB:00.0"><product_name>Z9</product_name>'
    "<fb_memory_usage><total>2048 MiB</total></fb_memory_usage>"
    "<utilization><gpu_util>25 %</gpu_util></utilization>"
    "<temperature><gpu_temp>51 C</gpu_temp></temperature>"
    "<power_readings><power_draw>70.00 W</power_draw></power_readings></gpu></nvidia_smi_log>",
}
LSPCI = (
    "00:01.0 PCI bridge: X\n\tBus: primary=00, secondary=01\n\tLnkCap: Speed 16GT/s, Width x8\n"
    "01:00.0 3D controller: NVIDIA\n\tLnkCap: Speed 16GT/s, Width x16\n\tLnkSta: Width x8"
)
SUBSYSTEM = {"NQN": "q", "Paths": [{"Name": "nvme1", "Transport": "tcp", "State": "live"}]}
OTHERS = [
    ("GPU0 GPU1 GPU2\nGPU0 X NV4 NV4\nGPU1 NV4 X SYS\nGPU2 NV4 SYS X", "audit.card_links", 1),
    ("GPU 0: Z (UUID: a)\n Link 0: 25 GB/s\n Link 1: <inactive>", "accelerators.links", 1),
    (LSPCI, "audit.pcie_width", 1),
    ("CA 'a'\n Port 1:\n  State: Active\n  Rate: 200", "rdma.speed", 25e9),
    ("Infiniband device 'a' port 1 status:\n state: 1: DOWN", "audit.ports", 1),
    ("link a/1 state ACTIVE physical_state LINK_UP netdev b", "rdma.count", 1),
    (json.dumps([{"Subsystems": [SUBSYSTEM]}]), "nvmeof.paths", 1),
    ('{"Devices": [{"DevicePath": "/dev/nvme0n1", "PhysicalSize": 5}]}', "drives.capacity", 5),
    (CARDS["Huawei"].replace("OK", "Alarm"), "audit.cards", 1),
    (
        "HCU Temp AvgPwr Perf PwrCap VRAM% HCU%\n0 51.0C N/A auto 9W 0% 1%",
        "accelerators.temperature",
        51,
    ),
]


def read(text):
    return outputs.combine(capture.Capture({"file": text}))


@pytest.mark.parametrize("vendor", CARDS)
@given(gap=st.integers(1, 9), end=st.sampled_from(["\n", " \n", "\n\n"]))
def test_a_card_reads_the_same_at_any_column_width(vendor, gap, end):
    text = CARDS[vendor].replace(" |", " " * gap + "|").replace("\n", end)
    (card,) = outputs.parse(f"user@host:~$ the tool\n{text}\n").accelerators
    assert (card.vendor, card.model, card.address) == (vendor, "Z9", "0000:ab:00.0")
    assert (card.memory, card.temperature, card.use) == (2 << 30, 51, 0.25)
    assert card.power == (None if vendor == "Moore Threads" else 70)


@pytest.mark.parametrize(("text", "metric", "value"), OTHERS)
def test_other_tools(text, metric, value):
    assert inventory.tally(outputs.parse(text)).values[metric] == value


def test_cards_of_two_vendors_with_one_number_are_not_alike():
    other = CARDS["Biren"].replace("Z9", "Y1").replace(":AB:", ":AC:")
    found = outputs.combine(capture.Capture({"a": CARDS["Intel"], "b": other}))
    assert [card.id for card in found.accelerators] == ["3", "3"]
    assert inventory.tally(found).values["audit.siblings"] == 1


def test_half_of_a_character_can_still_be_recorded():
    assert read('{"Name": "nvme0", "Firmware": "a\\ud800"}').drives[0].firmware == "a?"


@given(st.sampled_from([*CARDS.values(), *(it[0] for it in OTHERS)]), st.data())
def test_damaged_output_never_crashes_or_reads_as_no_cards(text, data):
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2)))
    found = read(text[:start] + data.draw(st.text(max_size=4)) + text[end:])
    assert inventory.tally(found).values.get("accelerators.count") != 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not the whole output"),
        ("{}", "not the whole output"),
        ("| BR-SMI 1 |", "no card could be read"),
        (CARDS["Biren"] + "\n| ERR! | 0000:AC:00.0 | ERR! |", "0000:ac:00.0 could not be read"),
        (CARDS["NVIDIA"][:-30], "cut short"),
        ("<nvidia_smi_log></nvidia_smi_log>", "lists no card"),
        ("GPU0 GPU1\nGPU0 X NV4", "cut short"),
        ('{"seatrial_sysfs": 2}', "later Seatrial"),
        ("x" * ((16 << 20) + 1), "over 16 MiB"),
    ],
    ids=lambda it: it[:20],
)
def test_output_that_cannot_be_trusted_is_refused(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        outputs.saved(tree(tmp_path, {"file": text}) / "file")


def test_one_card_without_a_value_makes_the_metric_unknown():
    second = BOX.format("", "").replace("AB", "AC").replace("10MiB / 2048MiB", "ERR!")
    second = second.replace("| 3 ", "| 4 ")
    values = inventory.tally(read(f"{CARDS['Iluvatar']}\n{second}")).values
    assert (values["accelerators.count"], "accelerators.memory" in values) == (2, False)


def test_users_add_a_vendor_with_a_template(tmp_path, monkeypatch):
    template = (
        "# vendor: Acme\n# recognise: ^acme-smi\nValue Required ID (\\d+)\nValue MEMORY (\\d+)\n\n"
        "Start\n  ^${ID} ${MEMORY}M -> Record\n"
    )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    tree(tmp_path, {"seatrial/vendors/acme.textfsm": template})
    assert [it.memory for it in outputs.parse("acme-smi\n0 1M\n1 2M").accelerators] == [
        1 << 20,
        2 << 20,
    ]
    tree(tmp_path, {"seatrial/vendors/acme.textfsm": template.replace("MEMORY", "MEMROY")})
    with pytest.raises(BadInput, match=r'acme.textfsm: .* Did you mean "MEMORY"'):
        outputs.parse("acme-smi")


# The count, then the last card's model, MiB, watts and degrees.
REAL_CARDS = {
    "amd/amd-smi_metric_navi21_gpu_data.json": (1, None, 16368, 42, 56),
    "amd/amd-smi_static_4xmi300a.txt": (4, "MI300A", 64289, None, None),
    "amd/rocm-smi_mi100_rocm602.json": (4, "Arcturus GL-XL [Instinct MI100]", 32752, 39, 53),
    "amd/rocm-smi_rx6700xt_rocm612.json": (
        1,
        "Navi 22 [Radeon RX 6700/6700 XT / 6800M]",
        12272,
        6,
        47,
    ),
    "amd/rocm-smi_vega-20-WKS-GL-XE.json": (1, "Radeon Instinct MI50 32GB", 32752, 26, 38),
    "ascend/npu-smi_info_310p3_23.0.1.txt": (1, "310P3", 21527, None, 61),
    "ascend/npu-smi_info_910b3_24.1.rc1.txt": (8, "910B3", 65536, 98.2, 44),
    "ascend/npu-smi_info_a3_16chip_25.5.0.txt": (16, "Ascend910", 65536, None, 45),
    "ascend/npu-smi_info_atlas800-3000_1.0.11.txt": (4, "310", 8192, 12.8, 65),
    "ascend/npu-smi_info_atlas800-9010_24.1.RC2.txt": (8, "xxx", 32768, 203.2, 42),
    "biren/brsmi_106m_1.10.2.txt": (1, "Biren106M", 32512, 67, 34),
    "cambricon/cnmon_2xmlu370-x8_v5.10.13.txt": (2, "MLU370-X8", 23374, 106, 39),
    "cambricon/cnmon_mlu370-s4_v5.10.13.txt": (1, "MLU370-S4", 23365, 45, 74),
    "enflame/efsmi_2xs60_1.2.0.txt": (2, "S60", 42976, 128, 46),
    "hygon/hy-smi_k100ai.txt": (1, None, None, 107, 44),
    "hygon/rocm-smi_dtk24.04.3.json": (1, "DCU xxxx", 65520, 80, 39),
    "iluvatar/ixsmi_mr-v100_4.4.0.txt": (1, "Iluvatar MR-V100", 32768, 39, 53),
    "intel/hl-smi_gaudi3_1.18.0.txt": (1, "HL-325", 131072, 264, 43),
    "kunlunxin/xpu-smi_8xp800_5.0.21.txt": (8, "P800 OAM", 98304, 87, 40),
    "metax/mx-smi_8xc500_2.2.9.txt": (8, "MetaX C500", 65536, 56, 36),
    "mthreads/mthreads-gmi_s4000_1.12.2.txt": (1, "MTT S4000", 32768, None, 65),
    "nvidia/q-x_a100-sxm4-v12.xml": (1, "NVIDIA A100-SXM4-80GB", 81920, 67.03, 27),
    "nvidia/q-x_a10g.xml": (1, "NVIDIA A10G", 23028, 25.58, 17),
    "nvidia/q-x_rtx-4000-sff-ada-v13.xml": (
        1,
        "NVIDIA RTX 4000 SFF Ada Generation",
        20475,
        8.81,
        38,
    ),
}


@pytest.mark.parametrize("name", REAL_CARDS)
def test_real_cards(samples, name):
    cards = outputs.saved(samples / "accelerators" / name).accelerators
    last = cards[-1]
    mebibytes = last.memory and last.memory / (1 << 20)
    assert (len(cards), last.model, mebibytes, last.power, last.temperature) == REAL_CARDS[name]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("accelerators/ascend/npu-smi_info_*9010*", {"audit.cards": 2}),
        ("accelerators/ascend/npu-smi_topo*", {"accelerators.peers": 7, "audit.card_links": 0}),
        ("accelerators/amd/*mi100*", {"accelerators.peers": 0}),
        ("accelerators/enflame/*", {"audit.siblings": 2}),
        ("accelerators/metax/*topo*", {"accelerators.peers": 3}),
        ("accelerators/nvidia/topo-m_*", {"accelerators.peers": 7}),
        ("accelerators/nvidia/topo-mp*", {"accelerators.peers": 0}),
        ("accelerators/nvidia/h100*topo*", {"accelerators.peers": 0}),
        ("accelerators/nvidia/nvlink*", {"accelerators.links": 12}),
        ("accelerators/nvidia/*a10g*", {"accelerators.pcie_width": 8, "audit.failures": 1}),
        ("host/gds/*failed*", {"audit.gds": 1}),
        ("host/gds/*1.13*", {"audit.gds": 0}),
        ("host/nvme/*subsys_tcp*", {"nvmeof.paths": 1, "audit.failures": 1}),
        ("host/nvme/*subsys_rdma*", {"nvmeof.paths": None, "audit.nvmeof": None}),
        ("host/nvme/*v1.16*", {"drives.capacity": 480036519936 + 2 * 6401252745216}),
        ("host/nvme/*list_v2.11*", {"drives.capacity": 3 * 4000787030016}),
        ("host/nvme/*list_v2.3*", {"drives.capacity": 2 * 4000787030016}),
        ("host/nvme/*smart-log_*", {"drives.wear": 0.02}),
        ("host/nvme/*smart-log-string*", {"drives.wear": 0.02}),
        ("host/pci/*vvv*", {"accelerators.pcie_speed": 32, "audit.acs": 0, "audit.numa": 0}),
        ("host/pci/*-nn*", {"accelerators.count": None, "audit.pcie_width": None}),
        ("host/rdma/ibstat.*all.active*", {"rdma.count": 12, "rdma.400g.count": 8}),
        ("host/rdma/ibstat.*some.down*", {"rdma.count": 9, "audit.ports": 3}),
        ("host/rdma/ibstatus*", {"rdma.count": 9, "rdma.200g.count": 8}),
        ("host/rdma/rdma-link*", {"rdma.count": 4}),
    ],
)
def test_real_output(samples, name, expected):
    (path,) = samples.glob(name)
    values = inventory.tally(outputs.saved(path)).values
    assert {metric: values.get(metric) for metric in expected} == expected


def test_real_output_that_is_no_inventory_is_refused(samples):
    for path in [*samples.glob("accelerators/*/*.prom"), *samples.glob("host/[fkic]*/*")]:
        with pytest.raises(BadInput):
            outputs.saved(path)


def test_real_pfc_and_sysfs(samples, tmp_path):
    assert outputs.saved(samples / "host/rdma/mlnx_qos_pfc_fragment.txt").nics[0].pfc == [5]
    with tarfile.open(samples / "host/sysfs/sys-class-infiniband_h100.tar.gz") as archive:
        archive.extractall(tmp_path / "sys/class/infiniband", filter="data")
    found = host.inspect(root=tmp_path)
    assert (found.rdma[0].speed, found.rdma[0].link_layer) == (50e9, "InfiniBand")
    assert not [it for it in audit.findings(found) if it.status == "fail"]


@pytest.mark.parametrize("text", [CARDS["AMD"], CARDS["Enflame"], "CA 'a'\n Port 1:"])
def test_two_outputs_in_a_file_are_not_counted_twice(text):
    with pytest.raises(BadInput, match="twice"):
        outputs.parse(f"{text}\n{text}")


def test_the_first_of_several_documents_does_not_stand_for_all():
    logs = [json.dumps({"critical_warning": it, "media_errors": 0}, indent=1) for it in (0, 4)]
    with pytest.raises(BadInput, match="several JSON"):
        outputs.parse("\n".join(logs))


@pytest.mark.parametrize(("health", "address"), [("Critical", "NA"), ("UNKNOWN", "0000:AA:00.0")])
def test_a_dead_ascend_chip_fails_the_audit(health, address):
    dead = f"| 2 Z9 | {health} | NA NA 0 / 0 |\n| 0 0 | {address} | NA 0 / 0 |"
    values = inventory.tally(read(CARDS["Huawei"].replace("\n", f"\n{dead}\n", 1))).values
    assert (values["accelerators.count"], values["audit.failures"]) == (2, 1)
    assert "accelerators.memory" not in values


@pytest.mark.parametrize(
    ("before", "added"),
    [
        ("<gpu ", "<attached_gpus>2</attached_gpus>"),
        (
            "</gpu>",
            "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>",
        ),
    ],
)
def test_an_nvidia_card_that_is_lost_or_worn_out_fails_the_audit(before, added):
    found = read(CARDS["NVIDIA"].replace(before, added + before))
    assert inventory.tally(found).values["audit.failures"] == 1


@pytest.mark.parametrize(
    ("texts", "wrong"),
    [
        (["GPU 0: Z (UUID: a)\n Link 0: 25 GB/s\nGPU 1: Z (UUID: b)"], 1),
        (["GPU 0: Z (UUID: a)\n Link 0: 25 GB/s\n Link 1: <inactive>"], 1),
        (['[{"gpu": 0, "link_status": ["X", "U"]}, {"gpu": 1, "link_status": ["X", "X"]}]'], 1),
        (['[{"gpu": 0, "link_status": ["U"]}]', '{"card0": {}, "card1": {}}'], None),
    ],
)
def test_a_card_that_is_cut_off_does_not_pass_on_the_others_links(texts, wrong):
    found = outputs.combine(capture.Capture({str(at): it for at, it in enumerate(texts)}))
    assert inventory.tally(found).values.get("audit.card_links") == wrong


def test_a_link_of_unknown_kind_is_no_peer():
    text = '{"system": {"(Topology) Link type between DRM devices 0 and 1": "XXXX"}}'
    values = inventory.tally(read(text)).values
    assert not {"accelerators.peers", "audit.card_links"} & values.keys()


@pytest.mark.parametrize(("name", "count"), [("smart-nvme0", 1), ("smart", None)])
def test_a_smart_log_is_no_further_drive(name, count):
    listing = '{"Devices": [{"DevicePath": "/dev/nvme0n1"}]}'
    saved = {"list": listing, name: '{"critical_warning": 0, "media_errors": 0}'}
    values = inventory.tally(outputs.combine(capture.Capture(saved))).values
    assert values.get("drives.count") == count
