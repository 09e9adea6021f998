import pytest

from seatrial.measure import kernel_log
from seatrial.measure.kernel_log import Line


def test_each_line_is_read_once_and_judged(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_log, "KMSG", log := tmp_path / "kmsg")
    assert kernel_log.new_lines() is None
    log.write_text("3,10,1,-;old error\n")
    assert kernel_log.new_lines() == [Line(3, "old error")]
    with log.open("a") as file:
        file.write("6,11,2,-;eth0: up\n4,12,3,-;NVRM: Xid 79\n3,13,4,-;npu: lost\n")
    found = [(line.is_fault, line.is_hard) for line in kernel_log.new_lines()]
    assert found == [(False, False), (True, True), (True, False)]


@pytest.mark.parametrize(
    ("name", "hard"),
    [
        ("amdgpu_reset", True),
        ("oom_kill", True),
        ("xid119_dmesg-T", True),
        ("nvme-tcp_timeout_reconnect", False),
    ],
)
def test_real_faults(samples, name, hard):
    lines = [Line(6, it) for it in (samples / f"host/kernel/{name}.txt").read_text().splitlines()]
    assert (any(it.is_fault for it in lines), any(it.is_hard for it in lines)) == (True, hard)
