"""Installs the last commit as a user would, with no extras. It needs a package index.

SEATRIAL_NEWER_PYTHON names a later Python than the one that runs the tests.
"""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    env = {name: it for name, it in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source():
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, source)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_template_and_data_file(wheel):
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "src").splitlines()
    held = [it for it in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in it]
    assert sorted(held) == sorted(tracked)


@pytest.mark.parametrize("origin", ["wheel", "source"])
@pytest.mark.parametrize("python", ["this", "newer"])
def test_an_install_runs_the_demo(disk, request, python, origin):
    if not (found := sys.executable if python == "this" else os.getenv("SEATRIAL_NEWER_PYTHON")):
        pytest.skip("SEATRIAL_NEWER_PYTHON is not set")
    run(found, "-m", "venv", disk / "venv")
    programs = disk / "venv/bin"
    run(programs / "pip", "install", "--no-compile", request.getfixturevalue(origin))
    demo = run(programs / "seatrial", "demo", "--emulated", "--out", "demo", "--json", cwd=disk)
    assert json.loads(demo)["verdict"] == "pass"
    assert "Intact" in run(programs / "seatrial", "verify", "demo", cwd=disk)
