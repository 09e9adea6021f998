import json
import re
from types import SimpleNamespace

import pytest
from support.cli import seatrial
from support.wire import reply, scripted

from seatrial.errors import BadInput
from seatrial.evidence.host import Accelerator, Host
from seatrial.judge import inventory
from seatrial.plan import reader
from seatrial.trial import init, inspection, preflight
from seatrial.trial.station import stations


def test_its_plan_passes_preflight_and_is_never_overwritten(disk):
    assert "emulated" in seatrial("init", cwd=disk).stdout
    source = reader.read(disk / "plan.yaml")
    with stations(source.plan, disk) as fleet:
        assert preflight.check(source, fleet).name == "example-8b"
    (disk / "plan.yaml").write_text("mine")
    with pytest.raises(BadInput, match="already exists"):
        init.write(disk / "plan.yaml", [], None, None)
    assert [it.name for it in disk.iterdir() if it.name != "tiny.json"] == ["plan.yaml"]
    assert (disk / "plan.yaml").read_text() == "mine"


def test_it_asks_for_this_hosts_cards_and_touches_only_the_disks_named(disk, monkeypatch):
    mount = SimpleNamespace(device="nas:/a\nb", mountpoint="/mnt/a\nb", fstype="nfs4", opts="rw")
    monkeypatch.setattr(init.psutil, "disk_partitions", lambda all: [mount])
    cards = [Accelerator("X: 1\ngates: []", 192 << 30, health="Alarm")] * 8
    host = Host(cpu_count=4, memory=10**12, accelerators=cards)
    (disk / "plan.yaml").write_text(text := init.render(host, [disk], None, disk.parent), "utf-8")
    arrival, baseline, *_ = reader.read(disk / "plan.yaml").plan.gates
    assert arrival.require[2:] == ["accelerators.count == 8", "accelerators.memory >= 206 GB"]
    assert {inspection.judge(inventory.tally(host), it).verdict for it in arrival.require} == {
        "pass"
    }
    assert arrival.observe == ["audit.failures == 0"]
    assert [it.path for it in baseline.probes.values()] == [str(disk)]
    assert r'path: "/mnt/a\nb"' in text


def listing(*names):
    body = json.dumps({"data": [{"id": it} for it in names]}).encode()
    return scripted(lambda sock, *_: sock.sendall(reply(body)))


def test_a_named_server_is_used_and_its_comments_are_a_plan_too(disk):
    name = 'a"\nengine: {start: x} # 模型'
    with listing(name) as where:
        init.write(path := disk / "plan.yaml", [], f"{where}/v1", None)
    plan = reader.read(path).plan
    assert (plan.model, plan.engine.url, plan.engine.start) == (name, [str(where)], None)
    assert [it.kind for it in plan.gates] == ["inspect", "probe", "soak"]
    path.write_text(
        re.sub(r"(?m)^(  )?# (?=start:|arms:|restore:|- name|  )", r"\1", path.read_text("utf-8")),
        "utf-8",
    )
    assert reader.read(path).plan.gates[2].kind == "compare"


@pytest.mark.parametrize(
    ("names", "model", "message"),
    [([], None, "lists no model"), (["a", "b"], None, "several"), (["abc"], "abd", 'mean "abc"')],
)
def test_the_model_is_never_guessed(disk, names, model, message):
    with listing(*names) as where, pytest.raises(BadInput, match=message):
        init.write(disk / "plan.yaml", [], str(where), model)
    assert not (disk / "plan.yaml").exists()


def test_what_could_not_run_is_refused(disk, memory):
    (disk / "a,b").mkdir()
    for path, message in [(memory, "in memory"), (disk / "no", "mount"), (disk / "a,b", "comma")]:
        with pytest.raises(BadInput, match=message):
            init.write(disk / "plan.yaml", [path], None, None)
    with pytest.raises(BadInput, match="--url"):
        init.write(disk / "plan.yaml", [], None, "m")
    with pytest.raises(BadInput, match="not an HTTP address"):  # As an unset variable gives.
        init.write(disk / "plan.yaml", [], "", None)
    init.write(memory / "plan.yaml", [], None, None)
    assert reader.read(memory / "plan.yaml").plan.gates[1].probes["disk1"].path == "/var/tmp"
