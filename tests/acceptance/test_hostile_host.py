"""Commands as a user with no name, home or network, in a folder that is read-only or full."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.cli import COMMAND, trial
from support.plans import inspect, plan

pytestmark = pytest.mark.skipif(os.geteuid(), reason="mounting a small disk needs root")

# It may read the checkout wherever that is, and write only what a stranger may.
READER = "+dac_read_search"
STRANGER = ["unshare", "--net", "setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
STRANGER += [f"--inh-caps={READER}", f"--ambient-caps={READER}"]
WRITERS = [
    ["init", "new.yaml", "--path", "/var/tmp"],
    ["demo", "--emulated"],
    ["run", "plan.yaml"],
    ["reproduce", "run", "--yes"],
    ["sign", "plan.yaml"],
    ["sign", "run"],
    ["report", "run", "--out", "old.md"],
    ["compare", "runs.csv", "--require", "ttft.p50 improves >= 5%", "--out", "old.md"],
    ["inspect", "--save", "saved"],
    ["probe", "storage", ".", "--size", "8MB"],
    ["size", "--trace", "trace.csv", "--plot", "curve.svg"],
]


def stranger(*arguments, cwd, home=None):
    env = {name: it for name, it in os.environ.items() if name in ("PATH", "PYTHONPATH")}
    env |= {"HOME": str(home)} if home else {}
    command = [*STRANGER, *COMMAND, *arguments]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(prefix="家 ", dir="/var/tmp") as folder:
        os.chown(folder, 54321, 54321)
        yield Path(folder)


@pytest.fixture
def small(home):
    (folder := home / "小 盘").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "small", folder], check=True)
    try:
        assert trial(folder, plan(inspect())).returncode == 0
        (folder / "old.md").write_text("mine")
        (folder / "runs.csv").write_text("arm,ttft.p50\nold,2\nnew,1\n")
        (folder / "trace.csv").write_text("time_ms,isl,osl\n0,30,2\n")
        subprocess.run(["chown", "-R", "54321", folder], check=True)
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize("full", [True, False], ids=["full", "read-only"])
def test_a_folder_that_takes_nothing_is_named_and_loses_nothing(small, home, full):
    if full:
        (small / "filler").write_bytes(bytes(shutil.disk_usage(small).free))
    else:
        subprocess.run(["mount", "-o", "remount,ro", small], check=True)
    causes = ["0 B free", "No space left"] if full else ["cannot be written", "Read-only"]
    before = contents(small)
    for arguments in WRITERS:
        done = stranger(*arguments, cwd=small, home=home)
        message = done.stderr.splitlines()[-1]
        assert done.returncode == 2, (arguments, done.stderr)
        assert any(cause in message for cause in causes), message
        assert message.startswith((str(small), *arguments[1:])), message
        assert contents(small) == before, arguments
    assert stranger("verify", "run", cwd=small, home=home).returncode == 0


@pytest.mark.parametrize("absent", [None, "/nonexistent"])
def test_with_no_home_reading_works_and_the_rest_says_what_to_set(small, absent):
    for arguments in [["inspect"], ["verify", "run"], ["report", "run", "--lang", "zh"]]:
        assert stranger(*arguments, cwd=small, home=absent).returncode == 0
    for arguments in [["key"], ["sign", "run"], ["run", "plan.yaml"], ["recover"]]:
        done = stranger(*arguments, cwd=small, home=absent)
        assert (done.returncode, "Set XDG_" in done.stderr) == (2, True), done.stderr
