"""What `seatrial init` writes runs as written."""

from support.cli import seatrial, serving
from support.plans import SERVE


def run_as_written(folder, *options):
    assert seatrial("init", *options, cwd=folder).returncode == 0
    done = seatrial("run", "plan.yaml", "--json", cwd=folder)
    assert done.json["verdict"] == "pass", done.stderr
    assert done.json["labels"] == ["emulated accelerator"]
    return len(done.json["gates"])


def test_with_no_engine_and_two_disks(disk, new_disk_folder):
    assert run_as_written(disk, "--path", new_disk_folder(), "--path", disk) == 4


def test_with_a_server_that_is_up(disk):
    with serving(*SERVE.split(), cwd=disk) as (url, _):
        assert run_as_written(disk, "--url", url) == 3
