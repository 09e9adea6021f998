"""Each way to load or save that the weights benchmark compares, at the settings worth trying."""

import os
import time
from functools import partial
from unittest.mock import patch

import torch
import torch.distributed.checkpoint as dcp
from runai_model_streamer import SafetensorsStreamer
from safetensors import safe_open
from safetensors.torch import save_file


def _shards(folder):
    return sorted(map(str, folder.glob("*.safetensors")))


def _runai(strategy, folder):
    settings = {"RUNAI_STREAMER_MEMORY_LIMIT": "-1", "RUNAI_STREAMER_FS_STRATEGY": strategy}
    with patch.dict(os.environ, settings if strategy else {}), SafetensorsStreamer() as streamer:
        streamer.stream_files(_shards(folder))
        return dict(streamer.get_tensors())


def _safetensors(backend, folder):
    tensors = {}
    for path in _shards(folder):
        with safe_open(path, "pt", backend=backend) as file:
            for name in file.offset_keys():
                tensor = file.get_tensor(name)
                tensors[name] = tensor.clone() if backend == "mmap" else tensor
    return tensors


RUNAI = {
    f"runai-model-streamer, {strategy or 'defaults'}": partial(_runai, strategy)
    for strategy in (
        "",
        "io_uring_direct,sync_buffered",
        "libaio_direct,sync_buffered",
        "sync_buffered",
    )
}
SAFETENSORS = {f"safetensors, {it}": partial(_safetensors, it) for it in ("mmap", "pread")}


def _flush(*paths):
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)


# A saver returns, once all is durable, the moment at which the trainer could have gone on.


def _one_file(write, state, path):
    write(state, path)
    free = time.perf_counter()
    _flush(path, path.parent)
    return free


def _dcp(threads, state, path):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(path, thread_count=threads))
    _flush(path, path.parent)
    return time.perf_counter()


def _dcp_async(writer, state, path):
    saving = dcp.async_save(state, checkpoint_id=path, storage_writer=writer)
    free = time.perf_counter()
    saving.result()
    _flush(path, path.parent)
    return free


def savers(state):
    """The asynchronous writer lasts from save to save, so that it reuses its staging memory."""
    reused = dcp.FileSystemWriter("", thread_count=4, cache_staged_state_dict=True)
    # It would pin this memory itself, which fails without an accelerator.
    reused.state_dict_cache = {name: tensor.clone() for name, tensor in state.items()}
    return {
        "torch.save": partial(_one_file, torch.save),
        "safetensors": partial(_one_file, save_file),
        "torch.distributed.checkpoint, 1 thread": partial(_dcp, 1),
        "torch.distributed.checkpoint, 4 threads": partial(_dcp, 4),
        "torch.distributed.checkpoint, async": partial(_dcp_async, reused),
    }
