import threading
import time
from contextlib import closing

import pytest
import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

from seatrial.errors import BadInput
from seatrial.kv import Store, prefix_keys
from seatrial.kv.adapters import device
from seatrial.kv.adapters.transformers import PrefixCache

SIZE, TOKENS = 1000, list(range(70))
SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 100}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}


@pytest.fixture
def mover(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "WINDOW_BYTES", 2 * SIZE)
    monkeypatch.setattr(device, "_LOAD_WINDOWS", 1)
    store = Store(["ram=1MB", f"{tmp_path}/kv=10MB"], block_size=SIZE)
    yield (mover := device.Mover(store, torch.device("cpu"), backlog=30 * SIZE))
    mover.close()


def chain(name, count):
    return prefix_keys(range(count), 1, name), torch.randint(256, (count, SIZE), dtype=torch.uint8)


def save(mover, keys, data):
    return mover.save(keys, lambda blocks, rows: rows.copy_(data[blocks]))


def load(mover, keys):
    data = torch.zeros(len(keys), SIZE, dtype=torch.uint8)
    return data[: mover.load(keys, data.__setitem__).result()]


def test_a_chain_longer_than_the_staging_memory_comes_back_cold(mover):
    keys, data = chain("a", 25)
    save(mover, keys[:4], data)
    saving = save(mover, keys, data)
    mover.make_cold()
    assert torch.equal(load(mover, [*keys, b"absent"]), data)
    assert saving.result() == 25
    assert mover.store.counters()["ram"]["read_bytes"] == 0


def test_an_accelerators_windows_take_turns_at_one_lane_each_way(monkeypatch):
    """The accelerator is emulated: its memory is the host's, and its streams do nothing."""

    def slowly(blocks, rows):
        time.sleep(0.002)
        loaded[blocks] = rows
        lanes.add(rows.data_ptr())

    monkeypatch.setattr(device, "WINDOW_BYTES", 2 * SIZE)
    monkeypatch.setattr(device, "_is_host", lambda _: False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    keys, data = chain("a", 25)
    loaded, lanes = torch.zeros_like(data), set()
    with closing(device.Mover(Store("ram=1MB", SIZE), torch.device("cpu"))) as mover:
        assert save(mover, keys, data).result() == mover.load(keys, slowly).result() == 25
    assert torch.equal(loaded, data)
    assert len(lanes) == 1


def test_memory_that_a_short_read_may_yet_write_to_is_not_used_again(mover):
    keys, data = chain("a", 2)
    save(mover, keys[:1], data).result()
    [first] = windows = [mover._free.get()]
    mover._free.put(first)
    for asked in keys[:1], keys:
        assert len(load(mover, asked)) == 1
        windows.append(mover._free.get())
        mover._free.put(windows[-1])
    assert [it is first for it in windows] == [True, True, False]


def test_a_copy_that_fails_shortens_the_load_or_save_and_no_more(mover):
    def third_window_fails(blocks, rows):
        assert blocks.start != 4

    keys, _ = chain("a", 9)
    assert mover.save(keys, third_window_fails).result() == 4
    assert mover.save(keys, lambda *_: None).result() == 9
    assert mover.load(keys, third_window_fails).result() == 4


@pytest.mark.parametrize(("patience", "first"), [(1.0, "short"), (1e15, "long")])
def test_a_short_load_overtakes_a_long_one_unless_that_has_waited(
    mover, monkeypatch, patience, first
):
    monkeypatch.setitem(device._PATIENCE, "normal", patience)
    keys, data = chain("a", 8)
    save(mover, keys, data).result()
    order, gate = [], threading.Event()
    mover.load(keys[:1], lambda *_: gate.wait())
    long = mover.load(keys, lambda *_: order.append("long"))
    short = mover.load(keys[:2], lambda *_: order.append("short"))
    gate.set()
    assert (long.result(), short.result(), order[0]) == (8, 2, first)


def test_saves_past_the_backlog_are_shed_whole_and_counted(mover):
    gate = threading.Event()
    slow = mover.save(chain("a", 20)[0], lambda *_: gate.wait())
    shed, small = save(mover, *chain("b", 11)), save(mover, *chain("c", 10))
    gate.set()
    assert [it.result() for it in (slow, shed, small)] == [20, 0, 10]
    assert mover.store.counters()["queue"]["shed_blocks"] == 11


def llama(**more):
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(**SHAPE | more))


def logits(model, tokens, cache):
    with torch.no_grad():
        return model(torch.tensor([tokens]), cache=cache, use_cache=True).logits[0, -1]


def test_a_prefix_is_restored_for_the_same_weights_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("SEATRIAL_KV_TIERS", f"{tmp_path}/kv=10MB")
    model, cache = llama(), DynamicCache()
    expected = logits(model, TOKENS, cache)
    with PrefixCache(model) as prefixes:
        prefixes.save(TOKENS[:40], cache)
        prefixes.wait()
        prefixes.save(TOKENS, cache)
    with PrefixCache(llama()) as prefixes:
        assert prefixes.restore(TOKENS, "tenant").get_seq_length() == 0
        restored = prefixes.restore(TOKENS)
    assert restored.get_seq_length() == 64
    torch.testing.assert_close(logits(model, TOKENS[64:], restored), expected)
    model.model.layers[0].mlp.up_proj.weight.data[3, 5] += 0.001
    for other in model, llama(rms_norm_eps=0.1), llama().bfloat16():
        with PrefixCache(other) as prefixes:
            assert prefixes.restore(TOKENS).get_seq_length() == 0


def test_nothing_is_restored_from_the_first_image_on():
    model, cache = llama(image_token_id=40), DynamicCache()
    logits(model, TOKENS, cache)
    with PrefixCache(model, "ram=1MB") as prefixes:
        prefixes.save(TOKENS, cache)
        prefixes.wait()
        assert prefixes.restore(TOKENS).get_seq_length() == 32


def test_what_could_be_restored_wrongly_is_refused():
    with pytest.raises(BadInput, match="SEATRIAL_KV_TIERS"):
        PrefixCache(llama())
    with pytest.raises(BadInput, match="depends on what follows"):
        PrefixCache(llama(rope_parameters={"rope_type": "dynamic", "factor": 2.0}), "ram=1MB")
    model, cache = llama(), DynamicCache()
    model(torch.tensor([TOKENS] * 2), cache=cache, use_cache=True)
    with PrefixCache(model, "ram=1MB") as prefixes, pytest.raises(BadInput, match="2 sequences"):
        prefixes.save(TOKENS, cache)
