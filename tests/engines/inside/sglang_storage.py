"""SGLang's own loader, base class, host pools and page functions. No server or model runs."""

import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from sglang.srt.managers.cache_controller import HiCacheController
from sglang.srt.mem_cache import device_pool_info as info
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, HiCacheStorageExtraInfo
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory
from sglang.srt.runtime_context import get_context

from seatrial.errors import BadInput
from seatrial.kv.adapters import identity

PAGE, LAYERS, CPU, DTYPE = 16, 3, torch.device("cpu"), torch.bfloat16
KEYS = [f"{n:064x}" for n in range(4)]
LOADER = {"backend_name": "seatrial", "module_path": "seatrial.kv.adapters.sglang"}
LOADER |= {"class_name": "SeatrialStorage"}
SIZES = {"device_capacity_tokens": 8 * PAGE, "start_layer": 0, "end_layer": LAYERS}


def host_pool(latent, layout):
    pointers = torch.zeros(LAYERS, dtype=torch.uint64)
    if latent:
        rows = tuple(torch.zeros(LAYERS, 8 * PAGE, 1, 96, dtype=DTYPE))
        buffers = info.MLABufferInfo(
            buffers=rows,
            data_ptrs=pointers,
            layer_indices=(0, 1, 2),
            device_layer_num=LAYERS,
            page_size=PAGE,
            kv_lora_rank=64,
            qk_rope_head_dim=32,
            kv_cache_dim=96,
            dtype=DTYPE,
            device=CPU,
        )
        return MLATokenToKVPoolHost(
            buffers, 2, 0, PAGE, layout, False, target_layer_num=LAYERS, **SIZES
        )
    rows = tuple(torch.zeros(LAYERS, 8 * PAGE, 2, 32, dtype=DTYPE))
    both = info.KVBuffers(
        k=rows, v=rows, k_data_ptrs=pointers, v_data_ptrs=pointers, layout=info.KVBufferLayout.NHD
    )
    buffers = info.MHABufferInfo(
        buffers=both,
        page_size=PAGE,
        head_num=2,
        head_dim=32,
        v_head_dim=32,
        dtype=DTYPE,
        device=CPU,
    )
    return MHATokenToKVPoolHost(buffers, 2, 0, PAGE, layout, False, **SIZES)


@contextmanager
def attached(folder, *, latent=False, layout="page_first", rank=0, pool=None, given=(), **server):
    """As much of a cache controller as its page functions use."""
    config = HiCacheStorageConfig(
        rank, 2, 0, 1, 0, 1, latent, False, layout == "page_first", "name", extra_config=LOADER
    )
    config = replace(config, **dict(given))
    with get_context().override_server_args(model_path=str(folder / "model"), **server):
        pool = pool or host_pool(latent, layout)
        backend = StorageBackendFactory.create_backend("dynamic", config, pool)
        try:
            backend.register_mem_pool_host(pool)
            backend.register_mem_host_pool_v2(pool, "kv")
            yield SimpleNamespace(storage_backend=backend, storage_host_pool=pool, page_size=PAGE)
        finally:
            backend.close()


def slots(*pages):
    return torch.cat([torch.arange(page * PAGE, (page + 1) * PAGE) for page in pages])


def save(controller, function=HiCacheController._page_set_zero_copy):
    pool = controller.storage_host_pool
    pool.kv_buffer.normal_()
    assert function(controller, KEYS[:2], slots(5, 1), HiCacheStorageExtraInfo())
    assert function(controller, KEYS[2:], slots(2, 7), HiCacheStorageExtraInfo(KEYS[:2]))
    return [pool.get_data_page(page * PAGE).clone() for page in (5, 1, 2, 7)]


def load(controller, function=HiCacheController._page_get_zero_copy):
    operation = SimpleNamespace(request_id="r", is_terminated=lambda: False)
    count = function(controller, operation, KEYS, slots(3, 0, 9, 4))
    return [
        controller.storage_host_pool.get_data_page(page * PAGE) for page in (3, 0, 9, 4)[:count]
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_process_start", time.time)  # Each attachment is a new start.
    monkeypatch.setenv("SEATRIAL_KV_TIERS", f"ram=4MB,{tmp_path}/kv=100MB")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").write_bytes(b"one")
    return tmp_path


@pytest.mark.parametrize("latent", [False, True])
@pytest.mark.parametrize("layout", ["layer_first", "page_first", "page_first_direct"])
@pytest.mark.parametrize(
    "names",
    [("_page_set_zero_copy", "_generic_page_get"), ("_generic_page_set", "_page_get_zero_copy")],
)
def test_pages_come_back_after_a_restart_through_either_interface(folder, latent, layout, names):
    setter, getter = (getattr(HiCacheController, name) for name in names)
    with attached(folder, latent=latent, layout=layout) as first:
        saved = save(first, setter)
    with attached(folder, latent=latent, layout=layout) as second:
        assert second.storage_backend.batch_exists([*KEYS, "absent"]) == 4
        assert torch.equal(torch.stack(load(second, getter)), torch.stack(saved))


@pytest.mark.parametrize("getter", ["_generic_page_get", "_page_get_zero_copy"])
def test_a_damaged_page_ends_the_hit(folder, getter):
    with attached(folder) as first:
        saved = save(first)
    third = saved[2].view(torch.uint8).numpy().tobytes()
    for path in folder.glob("kv/**/*.seg"):
        path.write_bytes(path.read_bytes().replace(third, bytes([third[0] ^ 1]) + third[1:]))
    with attached(folder) as second:
        assert torch.equal(
            torch.stack(load(second, getattr(HiCacheController, getter))), torch.stack(saved[:2])
        )
        assert second.storage_backend.batch_exists(KEYS) == 2


def test_keys_cover_the_weights_the_layout_and_the_rank(folder):
    def found(**setup):
        with attached(folder, **setup) as controller:
            return controller.storage_backend.batch_exists(KEYS)

    for latent in False, True:
        with attached(folder, latent=latent) as controller:
            save(controller)
    assert found() == found(latent=True, rank=1) == 4
    others = [{"rank": 1}, {"layout": "layer_first"}, {"quantization": "fp8"}]
    others += [{"kv_cache_dtype": "fp8_e5m2"}, {"weight_version": "2"}, {"load_format": "dummy"}]
    assert [found(**setup) for setup in others] == [0] * len(others)
    (folder / "model/model.safetensors").write_bytes(b"two")
    assert found() == 0


def test_nothing_is_found_after_a_clear(folder):
    with attached(folder) as controller:
        save(controller)
        controller.storage_backend.clear()
        assert not controller.storage_backend.exists(KEYS[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tp_lcm_size": 4, "should_split_heads": True}, "tp_lcm_size"),
        ({"dcp_size": 2, "logical_page_size": 2 * PAGE, "is_mla_model": True}, "context parallel"),
        ({"unified_suffixes": ["L0"]}, "key-scheme"),
    ],
)
def test_pages_that_are_split_are_refused(folder, given, message):
    with pytest.raises(BadInput, match=message), attached(folder, given=given):
        pass


def test_other_kinds_of_cache_are_refused(folder):
    with attached(folder) as controller, pytest.raises(BadInput, match='"swa" cache too'):
        controller.storage_backend.register_mem_host_pool_v2(host_pool(False, "page_first"), "swa")
    with pytest.raises(BadInput, match="only full attention"), attached(folder, pool=object()):
        pass
