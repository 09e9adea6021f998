"""Runs each file of inside/ under the Python of the engine that it imports."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
# Our packages come last, so they supply pytest and shadow nothing.
PYTEST = f"import sys; sys.path.append({sysconfig.get_path('purelib')!r}); import pytest; sys.exit(pytest.main())"


def needs(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def run(python, file, *source):
    path = os.pathsep.join([str(HERE.parents[1] / "src"), *source])
    env = os.environ | QUIET | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [
        python,
        "-c",
        PYTEST,
        "-q",
        "--noconftest",
        "-p",
        "no:warnings",
        HERE / "inside" / file,
    ]
    assert subprocess.run(command, env=env, timeout=1200).returncode == 0


def test_with_vllms_scheduler():
    run(needs("SEATRIAL_VLLM_PYTHON"), "vllm_scheduler.py")


def test_with_the_scheduler_of_another_vllm_release():
    source = Path(needs("SEATRIAL_VLLM_SOURCE")).absolute()
    assert (source / "vllm/__init__.py").exists()
    run(needs("SEATRIAL_VLLM_PYTHON"), "vllm_scheduler.py", str(source))


def test_with_sglangs_loader_and_pools():
    run(needs("SEATRIAL_SGLANG_PYTHON"), "sglang_storage.py")
