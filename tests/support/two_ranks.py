"""One of two real ranks: trains a sharded model, saves it, and resumes from the checkpoint."""

import os
import resource
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from seatrial import weights
from seatrial.errors import BadInput
from seatrial.weights.dcp import Reader, Writer


def trainer(mesh, seed, dimension):
    torch.manual_seed(seed)
    model = {
        name: torch.nn.Parameter(distribute_tensor(torch.randn(shape), mesh, [Shard(dimension)]))
        for name, shape in {"frozen": (601, 512), "tuned": (33, 17), "one_row": (1, 5)}.items()
    }
    optimizer = torch.optim.AdamW([model["tuned"], model["one_row"]], lr=0.1 / (1 + seed))
    step(model, optimizer)
    return model, optimizer


def step(model, optimizer):
    for name in ("tuned", "one_row"):
        model[name].grad = model[name].detach().sin()
    optimizer.step()


def main(rank, folder):
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(folder / "store"), 2), rank=rank, world_size=2
    )
    mesh = init_device_mesh("cpu", (2,))
    model, optimizer = trainer(mesh, 0, 0)
    with pytest.raises(BadInput, match="it is a DTensor"):
        weights.save(model, folder / f"whole{rank}")

    def state(step):
        return {"model": model, "optimizer": optimizer.state_dict(), "step": step}

    dcp.save(state(1), storage_writer=Writer(folder / "step-1"))
    step(model, optimizer)
    writer = Writer(folder / "step-2", base=folder / "step-1", keep=2)
    dcp.async_save(state(2), storage_writer=writer).result()

    # Split the other way, so that each rank needs a part of what both saved.
    resumed, its_optimizer = trainer(mesh, 1, 1)
    loaded = {"model": resumed, "optimizer": its_optimizer.state_dict(), "step": 0}
    dcp.load(loaded, storage_reader=Reader(folder / "step-2"))
    its_optimizer.load_state_dict(loaded["optimizer"])
    assert loaded["step"] == 2
    step(model, optimizer)
    step(resumed, its_optimizer)
    for name in model:
        torch.testing.assert_close(resumed[name].full_tensor(), model[name].full_tensor())

    if rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    with pytest.raises(dcp.CheckpointException, match="rank1-0"):
        dcp.save(state(3), storage_writer=Writer(folder / "step-3", keep=1))
    dist.barrier()
    os._exit(0)  # Gloo's threads can abort an orderly exit.


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
