import json

import pytest
from support.plans import TINY_KV_BYTES, TINY_MODEL
from typer.testing import CliRunner

from seatrial.cli.app import app
from seatrial.errors import BadInput

MODEL = TINY_MODEL | {"dtype": "bfloat16", "head_dim": 128}
LAYER = TINY_KV_BYTES // 4
SLIDING = {"layer_types": ["full_attention"] + ["sliding_attention"] * 3, "sliding_window": 4}
HYBRID = {"full_attention_interval": 4, "linear_conv_kernel_dim": 1}
HYBRID |= {f"linear_{it}": 10 for it in ["num_key_heads", "key_head_dim"]}
HYBRID |= {f"linear_{it}": 10 for it in ["num_value_heads", "value_head_dim"]}
STATE = 3 * 2 * 1000
# Blocks of 10 tokens. The third request needs a cache of 4 to 5 blocks, and the fourth of 1 to 3.
ROWS = [(0, 20, [1, 2]), (20, 30, [7, 8, 9]), (40, 25, [1, 2, 3]), (41, 25, [1, 2, 3])]
TRACE = "--trace t.jsonl --block-tokens 10"


@pytest.fixture
def size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def size(arguments, model=None, rows=ROWS, time="time_s", text=False):
        (tmp_path / "m.json").write_text(json.dumps(MODEL | (model or {})))
        lines = [{time: at, "isl": n, "osl": 1, "hash_ids": ids} for at, n, ids in rows]
        (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, lines)))
        command = f"size {arguments}{'' if text else ' --json'}"
        out = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        return " ".join(out.split()) if text else json.loads(out)["metrics"]

    return size


def test_a_tier_for_a_target(size):
    found = size(f"--kv-bytes-per-token 1000 {TRACE} --hit-rate 40%")
    assert {name: it for name, it in found.items() if name.startswith("tier")} == pytest.approx(
        {
            "tier.hit_rate": 0.45,
            "tier.tokens": 50,
            "tier.capacity": 50_000,
            "tier.read_bandwidth": 45_000 / 10,
            "tier.write_bandwidth": 30_000 / 10,
            "tier.bytes_written_per_day": 55_000 / 41 * 86400,
            "tier.drive_writes_per_day": 55_000 / 41 * 86400 / 50_000,
        }
    )
    assert (found["trace.hit_rate"], found["trace.request_rate.peak"]) == (0.45, 0.2)


def test_a_small_tier_misses_and_writes_again(size):
    found = size(f"--kv-bytes-per-token 1000 {TRACE} --capacity 39kB")
    assert (found["tier.hit_rate"], found["tier.capacity"]) == (0.25, 30_000)
    assert found["tier.bytes_written_per_day"] == pytest.approx(75_000 / 41 * 86400)


def test_ram_spares_the_tier_its_reads(size):
    found = size(f"--kv-bytes-per-token 1000 {TRACE} --ram 20kB --hit-rate 45%")
    assert (found["ram.hit_rate"], found["tier.read_bandwidth"]) == (0.2, (20_000 + 5_000) / 10)


def test_a_window_is_stored_for_each_block_and_read_once(size):
    found = size(f"--model m.json {TRACE} --input-tokens 100 --bandwidth 1MB/s", SLIDING)
    assert found["restore.time"] == pytest.approx((100 + 3 * 4) * LAYER / 1e6)
    assert found["tier.capacity"] == 5 * (10 + 3 * 4) * LAYER
    assert found["tier.read_bandwidth"] == (45 + 2 * 3 * 4) * LAYER / 10
    assert size("--model m.json --input-tokens 3", SLIDING)["restore.bytes"] == 3 * TINY_KV_BYTES


def test_hits_end_where_state_was_saved(size):
    rows = [(0, 30, [1, 2, 3]), (20, 40, [1, 2, 3, 4])]
    found = size(f"--model m.json {TRACE} --state-every 20", HYBRID, rows)
    assert (found["trace.hit_rate"], found["tier.capacity"]) == (20 / 70, 20 * LAYER + STATE)


def test_a_coarse_clock_does_not_raise_the_peak(size):
    steady = [(tick, 10, []) for tick in range(0, 60, 3) for _ in range(6)]
    found = size(TRACE, rows=steady)
    assert (found["trace.request_rate.peak"], found["trace.peak_window"]) == (2, 12)
    assert "clock is coarse" in size(TRACE, rows=steady, text=True)


def test_a_window_does_not_hold_both_its_ends(size):
    steady = [(100 * n, 10, []) for n in range(100)]
    found = size(f"{TRACE} --peak-window 200ms", rows=steady, time="time_ms")
    assert found["trace.request_rate.peak"] == 10


def test_a_float32_model_is_served_in_16_bits(size):
    found = [
        size(f"--model m.json {it}", {"dtype": "float32"}) for it in ["", "--kv-dtype float32"]
    ]
    assert [it["kv.bytes_per_token"] for it in found] == [TINY_KV_BYTES, 2 * TINY_KV_BYTES]


def test_long_work_shows_progress(size, monkeypatch, capfd):
    monkeypatch.setattr("seatrial.trial.size._QUIET", -1)
    monkeypatch.setattr("seatrial.trial.size._MANY", 1)
    size(TRACE)
    said = capfd.readouterr().err
    assert "Read 4 requests" in said
    assert "Sizing for 4 requests" in said


def test_where_recompute_is_faster(size):
    ask = "--kv-bytes-per-token 1000 --prefill-rate 500 --conversations 4 --input-tokens 1000"
    found = size(f"{ask} --bandwidth 1MB/s --latency 100.5ms")
    assert (found["restore.time"], found["recompute.time"]) == pytest.approx((4.1005, 8))
    assert found["break_even.tokens"] == 101  # Each token saves 1 ms.
    assert found["break_even.bandwidth"] == pytest.approx(4e6 / (8 - 0.1005))
    assert size(f"{ask} --bandwidth 1MB/s")["break_even.tokens"] == 0
    assert "break_even.tokens" not in size(f"{ask} --bandwidth 499kB/s")


def test_attention_makes_long_prompts_worth_restoring(size):
    ask = "--model m.json --tflops 1 --bandwidth 100MB/s"
    edge = size(ask)["break_even.tokens"]
    for tokens, restores in [(edge - 1, False), (edge, True)]:
        found = size(f"{ask} --input-tokens {tokens}")
        assert (found["restore.time"] <= found["recompute.time"]) == restores


def test_copies_are_counted_unless_one_is_stored(size):
    ask = "--model m.json --tensor-parallel 8 --kv-dtype fp8"
    assert list(size(ask).values()) == [TINY_KV_BYTES, TINY_KV_BYTES / 8]
    assert list(size(f"{ask} --one-copy").values()) == [TINY_KV_BYTES / 2, TINY_KV_BYTES / 8]
    assert "each copy is counted" in size(ask, text=True)


@pytest.mark.parametrize(
    ("arguments", "given", "said"),
    [
        (f"--model m.json {TRACE}", {}, "410 kB gives a hit rate of 45%. At peak it must read"),
        (TRACE, {}, "A cache of 50 tokens gives"),
        (f"{TRACE} --hit-rate 70%", {}, "No cache reaches 70%: this trace allows 45%"),
        (f"{TRACE} --plot c.svg", {"rows": ROWS[:2]}, "No cache would help"),
        (f"--model m.json {TRACE} --capacity 1kB", {}, "0 B gives a hit rate of 0%"),
        (f"--model m.json {TRACE}", {"rows": [(0, 5, []), (20, 5, [])]}, "Saving every prompt"),
        (TRACE, {"rows": [*ROWS, (50, 5, [])]}, "(1) count as misses"),
        (f"--model m.json {TRACE} --ram 1GB", {}, "a tier this small adds nothing"),
        (f"{TRACE} --hit-rate 44.6%", {"rows": [*ROWS, (50, 1, [])]}, "allows 44.55% at most"),
        (f"--model m.json {TRACE} --state-every 9", {}, "needs a model with recurrent state"),
        ("--model m.json --one-copy", {}, "--one-copy needs --tensor-parallel"),
        (TRACE, {"time": "time"}, "Give --time-unit"),
        (f"{TRACE} --bandwidth 1GB/s", {}, "--bandwidth needs --model"),
        ("--model m.json --conversations 3", {}, "--conversations needs --input-tokens"),
        ("--model m.json --prefill-rate 9 --bandwidth 1kB/s", {}, "recompute is faster even at"),
        ("--model m.json", {"model": {"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}}, "--kv-dtype fp8"),
    ],
)  # fmt: skip
def test_any_subset_says_what_it_can(size, arguments, given, said):
    assert said in size(arguments, **given, text=True)


def test_options_that_were_not_given_get_no_note(size):
    assert "Note" not in size("--model m.json", text=True)


def test_no_rate_comes_from_times_of_unknown_unit(size):
    assert not {"trace.duration", "tier.read_bandwidth"} & {
        *size(f"--model m.json {TRACE}", time="time")
    }


def test_the_plot_marks_the_tier(size, tmp_path):
    size(f"--model m.json {TRACE} --plot c.svg")
    assert "410 kB: 45%" in (tmp_path / "c.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "model", "message"),
    [
        ("", {}, "nothing to size"),
        ("--model m.json", {"kv_channels": 4}, "give --kv-bytes-per-token"),
        ("--model m.json --tflops 1", SLIDING, "Give --prefill-rate"),
        ("--kv-bytes-per-token 1 --tflops 1", {}, "--tflops needs --model"),
        ("--model m.json --hit-rate 5% --capacity 1TB", {}, "not both"),
        ("--model m.json --bandwidth 10Gb/s", {}, "--bandwidth: .* bits or bytes"),
        ("--model m.json --plot c.png", {}, "need --trace"),
        (f"{TRACE} --plot no/c.png", {}, "not a folder"),
        (f"--model m.json {TRACE} --capacity 1e30PB", {}, "--capacity"),
        (f"{TRACE} --peak-window 1e-9s", {}, "--peak-window"),
        (f"{TRACE} --plot t.jsonl", {}, "must end in"),
    ],
)
def test_bad_input(size, arguments, model, message):
    with pytest.raises(BadInput, match=message):
        size(arguments, model)


def test_published_figures(size, samples):
    model = samples / "models/Qwen3-Coder-480B-A35B-Instruct.config.json"
    trace = samples / "traces/mooncake_conversation_trace.jsonl.gz"
    found = size(f"--model '{model}' --trace '{trace}'")
    names = ["kv.bytes_per_token", "trace.requests", "trace.input_tokens.mean"]
    assert [round(found[it]) for it in [*names, "trace.output_tokens.mean"]] == [
        253_952,
        12_031,
        12_035,
        343,
    ]
    assert round(found["trace.hit_rate"], 3) == 0.374
