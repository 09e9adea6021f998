import json
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import wait
from contextlib import contextmanager

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from support.tensors import MIB, exact, flip, layers, noise

from seatrial import weights
from seatrial.errors import BadInput
from seatrial.weights import header, manifest, staging
from seatrial.weights.draft import Draft


@pytest.fixture
def folder(disk, monkeypatch):
    monkeypatch.setattr(staging, "SMALLEST_SHARD", 2 * MIB)
    (disk / "tiny.json").unlink()
    return disk


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def shards(checkpoint):
    return sorted(checkpoint.glob("*.safetensors"))


def without_us(checkpoint):
    homes = json.loads((checkpoint / manifest.INDEX).read_text())["weight_map"]
    return {name: load_file(checkpoint / file)[name] for name, file in homes.items()}


@contextmanager
def files_limited_to(size):
    """The kernel then refuses a larger file, much as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


TENSORS = st.builds(
    lambda shape, dtype, turned: noise(*shape, dtype=dtype).transpose(0, -turned),
    st.lists(st.integers(0, 40), max_size=3),
    st.sampled_from([dtype for code, dtype in header.DTYPES.items() if code != "F4"]),
    st.integers(0, 1),
)


@settings(max_examples=25)
@given(st.dictionaries(st.text(max_size=8), TENSORS, min_size=1, max_size=5))
def test_any_tensors_come_back_with_us_and_without(new_disk_folder, tensors):
    path = weights.save(tensors, new_disk_folder() / "saved").result().path
    assert exact(weights.load(path)) == exact(without_us(path)) == exact(tensors)


def test_tied_strided_and_packed_tensors_are_saved_as_they_were_at_the_call(folder):
    weight = torch.nn.Parameter(torch.randn(600, 1000))
    tensors = {"in": weight, "out": weight, "columns": weight[:, ::3], "row": weight[7]}
    tensors |= {"wide": weight[0].expand(3, -1), "conj": torch.randn(4, dtype=torch.cfloat).conj()}
    tensors["fp4"] = noise(4, 6, dtype=torch.float4_e2m1fn_x2)
    expected, saving = exact(tensors), weights.save(tensors, folder / "a")
    weight.data.zero_()
    assert exact(without_us(saving.result().path)) == exact(weights.load(folder / "a")) == expected


def test_transformers_opens_a_checkpoint(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 999}
    model = LlamaForCausalLM(LlamaConfig(**sizes, tie_word_embeddings=True))
    config = {"config.json": model.config.to_json_string()}
    weights.save(model.state_dict(), folder / "a", files=config).result()
    opened = LlamaForCausalLM.from_pretrained(folder / "a")
    assert exact(opened.state_dict()) == exact(model.state_dict())


def test_unchanged_shards_are_linked_and_outlive_their_base(folder):
    tensors = {}
    for n, (name, frozen) in enumerate(layers(8).items()):
        tensors |= {name: frozen, f"{name}.adapter": noise(8, 1024, seed=n)}
    weights.save(tensors, folder / "a")
    tensors |= {name: noise(8, 1024, seed=99) for name in tensors if "adapter" in name}
    saved = weights.save(tensors, folder / "b", base=folder / "a").result()
    assert (saved.written // 2**16, saved.linked // MIB) == (2, 8)
    assert sorted(it.stat().st_nlink for it in shards(folder / "b")) == [1, 2, 2, 2, 2]
    shutil.rmtree(folder / "a")
    assert exact(weights.load(folder / "b")) == exact(tensors)


def test_one_changed_bit_is_saved(folder):
    weights.save(tensors := layers(4), folder / "a").result()
    before = exact(tensors)
    tensors["layer.3"].view(torch.int16)[-1, -1] ^= 1
    assert weights.save(tensors, folder / "b", base=folder / "a").result().linked // MIB == 2
    assert exact(weights.load(folder / "b")) == exact(tensors) != before
    assert exact(weights.load(folder / "a")) == before


def test_what_cannot_be_linked_is_written(folder, memory, caplog):
    weights.save(tensors := layers(4), folder / "a").result()
    assert weights.save(tensors, memory / "b", base=folder / "a").result().linked == 0
    damaged, lost = shards(folder / "a")
    flip(damaged, MIB)
    lost.unlink()
    assert weights.save(tensors, folder / "c", base=folder / "a").result().linked == 0
    assert weights.save(tensors, folder / "d", base=folder / "none").result().linked == 0
    assert "none is not a Seatrial checkpoint" in caplog.text
    for path in (memory / "b", folder / "c", folder / "d"):
        assert exact(weights.load(path)) == exact(tensors)


def replace(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda it: flip(shards(it)[1], 2 * MIB + 9), "00002.safetensors .* fail a checksum"),
        (lambda it: replace(shards(it)[0], b"[512,1024]", b"[1024,512]"), "header is not the one"),
        (lambda it: replace(it / manifest.INDEX, b"00002-of", b"00001-of"), "does not list"),
        (lambda it: (it / manifest.INDEX).unlink(), "index.json is missing"),
        (lambda it: replace(it / manifest.NAME, b'"format":1', b'"format":2'), "Upgrade Seatrial"),
    ],
)
def test_damage_is_found_on_every_load(folder, harm, message, cached):
    harm(weights.save(layers(4), folder / "a").result().path)
    for _ in range(2):
        with pytest.raises(BadInput, match=message):
            weights.load(folder / "a", cache=folder / "cache" if cached else None)


def test_format_1_stays_readable(folder):
    text = b'{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}'
    (folder / "m.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + b"\x07\x09")
    (folder / "model.safetensors.index.json").write_text('{"weight_map":{"a":"m.safetensors"}}')
    record = {"size": 63, "modified_ns": 1, "header": "pJ+Ih4mvL+I=", "blocks": "HnMsdgrdM04="}
    saved = {"format": 1, "saved_ns": 1, "shards": {"m.safetensors": record}}
    (folder / "seatrial-checkpoint.json").write_text(json.dumps(saved))
    assert weights.load(folder)["a"].tolist() == [7, 9]
    flip(folder / "m.safetensors", 62)
    with pytest.raises(BadInput, match="checksum"):
        weights.load(folder)


def test_keep_counts_only_whole_checkpoints_of_the_same_series(folder):
    (folder / "step-0").mkdir()
    for name in ("best", "other-1", "step-8", "step-9", "step-10"):
        weights.save(layers(1), folder / name).result()
    shards(folder / "step-10")[0].unlink()
    weights.save(layers(1), folder / "step-11", keep=2).result()
    assert names(folder) == ["best", "other-1", "step-0", "step-10", "step-11", "step-9"]
    weights.save(layers(1), folder / "step-2", keep=1).result()
    assert names(folder) == ["best", "other-1", "step-0", "step-2"]


def test_a_failed_save_is_loud_and_costs_no_earlier_checkpoint(folder, caplog):
    weights.save(tensors := layers(2), folder / "step-1").result()
    with files_limited_to(MIB):
        with pytest.raises(OSError, match=r"model-00001-of-00001\.safetensors"):
            weights.save(tensors, folder / "step-2", keep=1).result()
        wait([weights.save(tensors, folder / "step-3", keep=1)])
    assert "step-3 was not saved" in caplog.text
    with pytest.raises(OSError, match="too large"):
        weights.save(tensors, folder / "step-4")
    assert names(folder) == ["step-1"]
    assert exact(weights.load(folder / "step-1")) == exact(tensors)
    assert weights.save(tensors, folder / "step-4").result().written > 2 * MIB


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"path": "taken"}, "never overwritten"),
        ({"path": "no/such/a"}, "Create or mount"),
        ({"path": "step-1", "keep": 0}, "1 or more"),
        ({"path": "step1-rank2", "keep": 1}, "exactly one number"),
        ({"files": {"../a": ""}}, "plain name"),
        ({"files": {manifest.INDEX: ""}}, "plain name"),
        ({"tensors": {}}, "no tensors"),
        ({"tensors": {"a": {"b": 1}}}, "not a tensor"),
        ({"tensors": {"__metadata__": torch.ones(1)}}, "that name"),
        ({"tensors": {"a": torch.ones(1, device="meta")}}, "no dense data"),
        ({"tensors": {"a": torch.ones(1, dtype=torch.complex128)}}, "has no torch.complex128"),
        ({"tensors": {"a": noise(dtype=torch.float4_e2m1fn_x2)}}, "needs a dimension"),
    ],
)
def test_bad_input_is_refused_at_the_call(folder, monkeypatch, given, message):
    monkeypatch.chdir(folder)
    (folder / "taken").write_text("mine")
    with pytest.raises(BadInput, match=message):
        weights.save(**{"tensors": layers(1), "path": "a", **given})
    assert names(folder) == ["taken"]


def test_only_abandoned_drafts_are_swept(folder):
    live, dead = Draft(folder / "a", None), Draft(folder / "b", None)
    elsewhere, old = (folder / f".seatrial-draft-{host}-1" for host in ("elsewhere", "old"))
    for draft in (live.folder, dead.folder, elsewhere, old):
        (draft / "shard").mkdir(parents=True)
    os.utime(old, (1, 1))
    del dead
    weights.save(layers(1), folder / "c").result()
    assert names(folder) == sorted([live.folder.name, elsewhere.name, "c"])


def test_a_trainer_that_exits_at_once_still_gets_its_checkpoint(folder):
    script = "import torch, seatrial.weights as w; w.save({'a': torch.ones(9_000_000)}, 'last')"
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    assert weights.load(folder / "last")["a"].sum() == 9_000_000


@pytest.mark.parametrize("files", [{"config.json": {"a": 1}}, {"..": ""}])
def test_a_file_that_could_not_be_written_is_refused_at_the_call(folder, files):
    with pytest.raises(BadInput, match=r"text or bytes|plain name"):
        weights.save(layers(1), folder / "a", files=files)
