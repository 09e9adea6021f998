import os
import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import two_ranks
from support.tensors import exact, flip, layers

from seatrial import weights
from seatrial.weights.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def test_two_ranks_resume_training_and_one_failing_publishes_nothing(disk):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, two_ranks.__file__, n, disk], env=env) for n in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert sorted(path.name for path in disk.glob("step-*")) == ["step-1", "step-2"]
    linked = [path for path in (disk / "step-2").glob("rank*") if path.stat().st_nlink == 2]
    assert {path.name[:5] for path in linked if path.stat().st_size > 500_000} == {"rank0", "rank1"}

    alone = {"model": {"frozen": torch.zeros(601, 512)}}
    dcp.load(alone, storage_reader=Reader(disk / "step-2"))
    torch.manual_seed(0)
    assert torch.equal(alone["model"]["frozen"], torch.randn(601, 512))


def test_a_damaged_chunk_fails_the_load(disk):
    dcp.save(tensors := layers(2), storage_writer=Writer(disk / "a"))
    dcp.load(loaded := layers(2, seed=1), storage_reader=Reader(disk / "a"))
    assert exact(loaded) == exact(tensors)
    flip(next((disk / "a").glob("rank0*")), 5000)
    with pytest.raises(dcp.CheckpointException, match="fail a checksum"):
        dcp.load(loaded, storage_reader=Reader(disk / "a"))


def test_another_kind_of_folder_is_refused(disk):
    weights.save(layers(1), disk / "plain").result()
    for path, message in [(disk, "has no seatrial-checkpoint"), (disk / "plain", "Writer saved")]:
        with pytest.raises(dcp.CheckpointException, match=message):
            dcp.load(layers(1), storage_reader=Reader(path))


class Opaque(dcp.DefaultSavePlanner):
    def create_global_plan(self, plans):
        plans, metadata = super().create_global_plan(plans)
        metadata.planner_data = object()
        return plans, metadata


def test_modes_that_could_not_be_restored_are_refused(disk):
    def save(name, **options):
        dcp.save(layers(1), storage_writer=Writer(disk / name), **options)

    with pytest.raises(ValueError, match="use_collectives"):
        save("a", use_collectives=False)
    with pytest.raises(dcp.CheckpointException, match="planner's data"):
        save("b", planner=Opaque())
    save("c", planner=dcp.DefaultSavePlanner(enable_plan_caching=True))
    with pytest.raises(dcp.CheckpointException, match="enable_plan_caching"):
        save("d", planner=dcp.DefaultSavePlanner(enable_plan_caching=True))
    assert sorted(path.name for path in disk.iterdir()) == ["c", "tiny.json"]
