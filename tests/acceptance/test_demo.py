"""The demo's promises, timed. Run on a quiet machine."""

import os
import subprocess
import sys
import time
from pathlib import Path

from support.cli import seatrial

ROOT = Path(__file__).parents[2]


def test_the_emulated_demo_passes_ten_times_from_the_base_install(disk):
    subprocess.run([sys.executable, "-m", "venv", disk / "env"], check=True)
    subprocess.run([disk / "env/bin/python", "-m", "pip", "install", "--quiet", ROOT], check=True)
    assert not list(disk.glob("env/lib/*/site-packages/torch"))
    seconds = []
    for attempt in range(10):
        began = time.monotonic()
        command = [disk / "env/bin/seatrial", "demo", "--emulated", "--out", f"run-{attempt}"]
        done = subprocess.run(command, cwd=disk, capture_output=True, text=True)
        seconds.append(time.monotonic() - began)
        assert done.returncode == 0, done.stdout + done.stderr
    print(f"\n{min(seconds):.1f} to {max(seconds):.1f} s")
    assert max(seconds) < 40


def test_the_real_demo_restores_five_times_faster_within_five_minutes(disk):
    began = time.monotonic()
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    done = seatrial("demo", "--out", disk / "run", "--json", env=online)
    seconds = time.monotonic() - began
    assert (done.returncode, done.json["labels"]) == (0, []), done.stderr
    assert seatrial("verify", disk / "run").returncode == 0
    result = done.json["gates"][2]["results"][0]
    print(f"\n{seconds:.0f} s; {result['baseline_value']:.3f} s to {result['value']:.3f} s")
    assert seconds < 300
    assert 1 / (1 + result["change"]["high"]) >= 5
