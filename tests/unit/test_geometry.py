import json

import pytest
from support.plans import TINY_KV_BYTES, TINY_MODEL

from seatrial import geometry
from seatrial.errors import BadInput


def read(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return geometry.read(folder / "config.json")


def test_size_follows_the_dtype(tmp_path):
    found = read(tmp_path, {"text_config": TINY_MODEL})
    assert found.kv_bytes_per_token() == TINY_KV_BYTES == 4 * found.kv_bytes_per_token("fp8")


@pytest.mark.parametrize(
    ("name", "kv_bytes", "active"),
    [
        ("Meta-Llama-3.1-70B", 327_680, 70e9),
        ("DeepSeek-V3", 70_272, 37e9),
        ("Qwen2.5-32B", 262_144, 32e9),
        ("Qwen3-Coder-480B-A35B-Instruct", 253_952, 35e9),
    ],
)
def test_published_models(samples, name, kv_bytes, active):
    found = geometry.read(samples / f"models/{name}.config.json")
    assert found.kv_bytes_per_token() == kv_bytes
    assert found.active_parameters == pytest.approx(active, rel=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sliding_window": 128}, "sliding_attention"),
        ({"layer_types": ["linear_attention"]}, "linear_attention"),
        ({"full_attention_interval": 4}, "will not guess"),
        ({"num_hidden_layers": None}, '"num_hidden_layers" is missing'),
        ({"hidden_size": "512"}, "positive whole number"),
        ({"dtype": "int3"}, "int3"),
        ({"text_config": 3}, "not a model's config"),
    ],
)
def test_an_unknown_layout_is_refused(tmp_path, change, message):
    with pytest.raises(BadInput, match=rf"config\.json: .*{message}"):
        read(tmp_path, TINY_MODEL | change)
