import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.plans import TINY_KV_BYTES, TINY_MODEL

from seatrial import geometry
from seatrial.errors import BadInput
from seatrial.geometry import Footprint

LAYER = TINY_KV_BYTES // 4
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "dtype": "bfloat16"}
SPARSE = LATENT | {"index_head_dim": 128, "index_topk": 2048}
DELTA = {"full_attention_interval": 4, "linear_conv_kernel_dim": 4}
DELTA |= {"linear_num_key_heads": 2, "linear_key_head_dim": 16}
DELTA |= {"linear_num_value_heads": 4, "linear_value_head_dim": 8}
MAMBA = {"hybrid_override_pattern": "M*-E", "mamba_num_heads": 4, "mamba_head_dim": 8}
MAMBA |= {"ssm_state_size": 16, "n_groups": 2, "conv_kernel": 4}
STATE = 4 * (4 * 8 * 16 + 3 * (4 * 8 + 2 * 2 * 16))
KIMI = {"kda_layers": [1, 2, 3], "head_dim": 8, "num_heads": 2, "short_conv_kernel_size": 4}
GEMMA4 = {"model_type": "gemma4_text", "layer_types": [SLIDING, FULL] * 2, "sliding_window": 8}


def write(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


@pytest.mark.parametrize("nest", ["text_config", "llm_config", "language_config"])
def test_size_follows_the_dtype(tmp_path, nest):
    inner = TINY_MODEL | {"dtype": None}
    found = geometry.read(write(tmp_path, {nest: inner, "dtype": "float32", "head_dim": 1}))
    assert found.kv_bytes_per_token() == TINY_KV_BYTES == 4 * found.kv_bytes_per_token("fp8")


@pytest.mark.parametrize(
    ("name", "kv_bytes", "active"),
    [
        ("Meta-Llama-3.1-70B", 327_680, 70e9),
        ("DeepSeek-V3", 70_272, 37e9),
        ("Qwen2.5-32B", 262_144, 32e9),
        ("Qwen3-Coder-480B-A35B-Instruct", 253_952, 35e9),
        ("Qwen3-VL-235B-A22B-Instruct", 192_512, 22e9),
    ],
)
def test_published_models(samples, name, kv_bytes, active):
    found = geometry.read(samples / f"models/{name}.config.json")
    assert found.kv_bytes_per_token() == kv_bytes
    assert found.active_parameters == pytest.approx(active, rel=0.05)


@pytest.mark.parametrize(
    ("name", "footprint"),
    [
        ("gpt-oss-120b", Footprint(18 * 2048, 18 * 2048, 128)),
        ("gemma3_multimodal", Footprint(10 * 8192, 52 * 8192, 1024)),
        ("Qwen3-Next-80B-A3B", Footprint(12 * 2048, state=36 * 2 * (32 * 128 * 128 + 3 * 8192))),
    ],
)
def test_published_uneven_models(samples, name, footprint):
    assert geometry.read_layout(samples / f"models/{name}.config.json").footprint() == footprint


@pytest.mark.parametrize(
    ("change", "footprint"),
    [
        ({"sliding_window": 8, "use_sliding_window": False}, Footprint(4 * LAYER)),
        ({"sliding_window": 4096}, Footprint(4 * LAYER)),
        ({"model_type": "mistral", "sliding_window": None}, Footprint(4 * LAYER)),
        ({"model_type": "mistral", "sliding_window": 8}, Footprint(0, 4 * LAYER, 8)),
        ({"layer_types": [SLIDING, FULL] * 2, "sliding_window": 8}, Footprint(2 * LAYER, 2 * LAYER, 8)),
        ({"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 8, "max_window_layers": 3}, Footprint(3 * LAYER, LAYER, 8)),
        ({"model_type": "gemma2", "sliding_window": 8}, Footprint(8 * LAYER, 8 * LAYER, 8)),
        ({"model_type": "llama4_text", "no_rope_layers": []}, Footprint(2 * LAYER, 6 * LAYER, 8192)),
        (GEMMA4 | {"global_head_dim": 128, "attention_k_eq_v": True, "num_global_key_value_heads": 1}, Footprint(LAYER, 2 * LAYER, 8)),
        ({"num_kv_shared_layers": 1}, Footprint(3 * LAYER)),
        ({"v_head_dim": 32.0}, Footprint(3 * LAYER)),
        (DELTA, Footprint(LAYER, state=3 * STATE)),
        (MAMBA, Footprint(LAYER, state=STATE)),
        (LATENT | {"model_type": "kimi_linear", "linear_attn_config": KIMI}, Footprint(1152, state=3 * (4 * 128 + 2 * 3 * 48))),
        (SPARSE, Footprint(4 * (1152 + 132))),
        (SPARSE | {"indexer_types": ["full", "shared"] * 2}, Footprint(4 * 1152 + 2 * 132)),
    ],
)  # fmt: skip
def test_layouts(tmp_path, change, footprint):
    path = write(tmp_path, TINY_MODEL | change)
    assert geometry.read_layout(path).footprint() == footprint
    if footprint.window or footprint.state:
        with pytest.raises(BadInput, match="not every layer caches every token"):
            geometry.read(path)


def test_ranks_beyond_the_heads_hold_copies(tmp_path):
    grouped = geometry.read_layout(write(tmp_path, TINY_MODEL))
    sizes = [grouped.footprint(ranks=it).per_token / TINY_KV_BYTES for it in (1, 2, 4, 8, 16)]
    assert sizes == [1, 1, 1, 2, 4]
    with pytest.raises(BadInput, match="4 KV heads cannot be spread over 6 ranks"):
        grouped.footprint(ranks=6)
    sparse = geometry.read_layout(write(tmp_path, TINY_MODEL | SPARSE))
    assert sparse.footprint("fp8", 8).per_token == 8 * 4 * (656 + 132)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sliding_window": 128}, "which layers have it"),
        ({"layer_types": [SLIDING] * 4}, "no one size"),
        ({"layer_types": [FULL]}, "a list of 1 kinds"),
        ({"layer_types": ["conv"] * 4}, 'some layers are "conv"'),
        ({"layer_types": [LINEAR] * 4}, "no layer has attention"),
        ({"full_attention_interval": 4}, "not Gated DeltaNet"),
        (GEMMA4 | {"model_type": "mimo_v2_flash"}, "never checked"),
        (GEMMA4 | {"per_layer_config": {"01": {"head_dim": 8}}}, "sets some full layers apart"),
        ({"attn_type_list": [0, 0, 0, 1]}, "linear layers"),
        ({"is_encoder_decoder": True}, "encoder"),
        ({"architectures": ["BertForMaskedLM"]}, "encoder"),
        *(
            ({key: 2}, f'"{key}" may change what is cached')
            for key in ["attn_layer_period", "cla_share_factor", "cross_attention_layers", "multi_query_group_num", "compress_ratios", "index_head_dim", "total_ut_steps", "block_configs"]
        ),
        ({"num_attention_heads": 7}, "do not divide"),
        ({"num_hidden_layers": None}, '"num_hidden_layers" is missing'),
        ({"num_hidden_layers": 10**9}, "over the limit"),
        ({"hidden_size": "512"}, "positive whole number"),
        ({"hidden_size": 512.5}, "positive whole number"),
        ({"text_config": TINY_MODEL | {"model_type": "phi", "num_key_value_heads": None}}, '"num_key_value_heads" is missing'),
        ({"dtype": "int3"}, "int3"),
        ({"text_config": 3}, "not a model's config"),
    ],
)  # fmt: skip
def test_an_unknown_layout_is_refused(tmp_path, change, message):
    with pytest.raises(BadInput, match=rf"config\.json: .*{message}"):
        geometry.read_layout(write(tmp_path, TINY_MODEL | change))


def test_a_file_that_is_no_config(tmp_path):
    (path := tmp_path / "config.json").write_text('{\n"a": 1,,}')
    with pytest.raises(BadInput, match=r"not JSON: .* line 2"):
        geometry.read_layout(path)
    with path.open("wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(BadInput, match="over 16 MiB"):
        geometry.read_layout(path)


@given(st.data())
def test_any_value_is_read_or_refused(tmp_path_factory, data):
    config = TINY_MODEL | data.draw(st.sampled_from([DELTA, MAMBA, SPARSE, GEMMA4]))
    values = st.sampled_from([None, 0, -1, 3, 1.5, True, "", "x", [], [[]], {"1": 1}])
    config |= data.draw(st.dictionaries(st.sampled_from(sorted(config)), values, max_size=2))
    with suppress(BadInput):
        found = geometry.read_layout(write(tmp_path_factory.getbasetemp(), config)).footprint()
        assert found.per_token + found.per_window_token > 0
