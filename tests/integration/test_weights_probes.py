import os

import pytest
from safetensors.torch import save_file
from support.cli import seatrial
from support.tensors import MIB, flip, layers

from seatrial.errors import BadInput
from seatrial.judge.storage_validity import probe_was_physical
from seatrial.measure.probes import Place, _rank_work, checkpoint, weights
from seatrial.measure.probes._ranks import Ranks
from seatrial.plan.probes.checkpoint import Settings as Checkpoint
from seatrial.plan.probes.weights import Settings as Weights


def test_two_ranks_save_and_restore(disk):
    done = seatrial("probe", "checkpoint", disk, "--size", "16MiB", "--ranks", 2, "--json")
    found = done.json["metrics"]
    assert done.returncode == 0
    assert found["stall_time"] < found["save_time"]
    assert found["restore_bandwidth"] * found["restore_time"] == pytest.approx(16 * MIB)
    assert [path.name for path in disk.iterdir()] == ["tiny.json"]


def test_a_model_from_elsewhere_is_copied_there_and_read_cold(disk, memory):
    save_file(layers(8), memory / "a.safetensors")
    settings = Weights(model=str(memory), library="safetensors")
    result = weights.run(settings, Place(path=disk, device_cache=MIB))
    assert result.cold.size == 8 * MIB
    assert probe_was_physical(result.cold).holds
    assert [path.name for path in disk.iterdir()] == ["tiny.json"]


def test_a_model_in_memory_is_read_in_place_and_is_not_cold(memory):
    save_file(layers(4), memory / "a.safetensors")
    result = weights.run(Weights(), Place(path=memory))
    assert result.cold.size == 4 * MIB
    assert not probe_was_physical(result.cold).holds
    assert [path.name for path in memory.iterdir()] == ["a.safetensors"]


@pytest.mark.parametrize("library", ["seatrial", "safetensors"])
def test_the_ranks_shares_add_up_to_the_model(disk, library):
    _rank_work.write_synthetic(0, 1, disk, 2 * MIB)
    files = list(disk.glob("*.safetensors"))
    assert sum(_rank_work.load(rank, 3, files, library) for rank in range(3)) == 2 * MIB


def test_a_wrong_restore_is_seen(disk):
    _rank_work.hold(0, 1, [], MIB)
    _rank_work.save(0, 1, disk, "safetensors")
    for right in (True, False):
        _rank_work.restore(0, 1, disk, "safetensors")
        assert _rank_work.restored_right(0, 1) == right
        flip(disk / "rank0", 5000)


def test_a_rank_that_dies_is_reported():
    with Ranks(2, "os") as ranks:
        os.kill(ranks.pids[1], 9)
        with pytest.raises(BadInput, match="A rank died"):
            ranks.each(max)


def test_what_cannot_work_is_refused_beforehand(disk, monkeypatch):
    place = Place(path=disk)
    with pytest.raises(BadInput, match="is needed"):
        weights.check(Weights(size="1PB"), place)
    with pytest.raises(BadInput, match="is needed"):
        checkpoint.check(Checkpoint(size="1MiB"), Place(path=disk, device_cache=10**15))
    with pytest.raises(BadInput, match="does not exist"):
        weights.check(Weights(model="./absent"), place)
    with pytest.raises(ValueError, match="not both"):
        Weights(model="a", size="1GB")
    monkeypatch.setattr(checkpoint, "_COPIES", 10**9)
    with pytest.raises(BadInput, match="in memory"):
        checkpoint.check(Checkpoint(size="1MiB"), place)
