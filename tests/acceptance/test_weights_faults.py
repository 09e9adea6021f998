"""Kills, a full disk and real processes, at their full counts."""

import os
import random
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from support.tensors import MIB, exact, layers

from seatrial import weights
from seatrial.measure import cold

KILLS = 50
RANK = """
import sys, psutil
from seatrial import weights
print(flush=True)
sys.stdin.read()
before = psutil.Process().io_counters().read_bytes
weights.load(sys.argv[1], cache=sys.argv[2])
print(psutil.Process().io_counters().read_bytes - before)
"""
TRAINER = """
import itertools, pathlib, sys, torch
from seatrial import weights
folder, first = pathlib.Path(sys.argv[1]), int(sys.argv[2])
state = {f"frozen{n}": torch.full((2**21,), float(n)) for n in range(8)}
for step in itertools.count(first + 1):
    state |= {f"tuned{n}": torch.full((2**20,), float(step + n)) for n in range(12)}
    saving = weights.save(state, folder / f"step-{step}", base=folder / f"step-{step - 1}", keep=2)
    print(step, flush=True)
    saving.result()
"""


def steps(folder):
    return sorted(int(path.name.removeprefix("step-")) for path in folder.glob("step-*"))


def require_whole(path, step):
    expected = {f"frozen{n}": torch.full((2**21,), float(n)) for n in range(8)}
    expected |= {f"tuned{n}": torch.full((2**20,), float(step + n)) for n in range(12)}
    stock = {k: v for file in path.glob("*.safetensors") for k, v in load_file(file).items()}
    assert exact(weights.load(path)) == exact(stock) == exact(expected)


def test_kills_never_leave_a_broken_checkpoint(disk):
    chance, mid_save, last = random.Random(0), 0, 0
    for kills in range(1, 8 * KILLS):
        command = [sys.executable, "-c", TRAINER, disk, str(last)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as trainer:
            trainer.stdout.readline()
            began = time.monotonic()
            durable = int(trainer.stdout.readline()) - 1
            time.sleep(chance.uniform(0, time.monotonic() - began))
            trainer.kill()
        left = [path for path in disk.glob(".seatrial-*") if any(path.iterdir())]
        mid_save += bool(left)
        assert len(left) <= 2, "leftovers pile up"
        for step in steps(disk):
            require_whole(disk / f"step-{step}", step)
        last = steps(disk)[-1]
        assert last >= durable
        if mid_save == KILLS:
            print(f"{kills} kills, {mid_save} of them in the middle of a save")
            return
    pytest.fail(f"only {mid_save} kills fell during a save")


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_a_full_disk(disk, caplog):
    (small := disk / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", small], check=True)
    try:
        weights.save(tensors := layers(8), small / "step-1").result()
        with pytest.raises(OSError, match=r"No space left.*model-00001"):
            weights.save(layers(8, seed=1), small / "step-2", keep=1).result()
        assert [path.name for path in small.iterdir()] == ["step-1"]
        assert exact(weights.load(small / "step-1", cache=f"{small}=1GB")) == exact(tensors)
        assert "cannot hold all of this model" in caplog.text
    finally:
        subprocess.run(["umount", small], check=True)


def test_processes_that_start_together_fetch_each_byte_once(disk, memory):
    weights.save(layers(32, 16 * MIB), disk / "model").result()
    cold.evict(disk)
    command = [sys.executable, "-c", RANK, disk / "model", memory]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    ranks = [subprocess.Popen(command, **pipes) for _ in range(4)]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        rank.stdin.close()
    read = [int(rank.stdout.read()) for rank in ranks]
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert 512 * MIB <= sum(read) < 1.02 * 512 * MIB, read
