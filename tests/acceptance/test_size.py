"""Predictions against a real disk, published results and Transformers. Run with -s for figures."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pytest
from support import plans
from support.cli import COMMAND, seatrial

from seatrial import geometry
from seatrial.errors import BadInput


def predicted(model, conversations, tokens, bandwidth):
    asked = ["--conversations", conversations, "--input-tokens", tokens, "--bandwidth", bandwidth]
    return seatrial("size", "--model", model, *asked, "--json").json["metrics"]["restore.time"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize(("cap", "conversations", "tokens"), [(100, 1, 6000), (200, 6, 2000)])
def test_it_predicts_an_emulated_run_on_a_capped_disk(tmp_path, cap, conversations, tokens):
    serve = "serve --emulated --model example-8b --tflops 20000 --memory-bandwidth 20TB/s"
    restore = {"conversations": conversations, "input_tokens": tokens, "output_tokens": 1}
    plan = plans.plan(
        plans.compare("restore.error_rate == 0", pairs=2),
        engine={"start": " ".join([*COMMAND, serve])},
        env={"SEATRIAL_KV_TIERS": "./kv=2500MB"},
        model="example-8b",
        workloads={"restore": {"kind": "restore", **restore}},
    )
    plan["gates"][0]["observe"] = ["restore.ttft.max <= 1 min"]
    script = 'cp "$0" "$DISK1" && exec "$@" run "$DISK1/plan.yaml" --json'
    capped = [
        Path(__file__).parents[1] / "support/capped-disks",
        str(cap),
        "--",
        "sh",
        "-c",
        script,
    ]
    command = [*capped, plans.write(tmp_path, plan), *COMMAND]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, cwd=tmp_path).stdout)
    assert report["verdict"] == "pass"  # So the reads were seen to be cold.
    measured = report["metrics"]["restore.ttft.max"]
    expected = predicted("example-8b", conversations, tokens, f"{cap}MB/s")
    print(
        f"\n{conversations} × {tokens} at {cap} MB/s: {expected:.2f} s, measured {measured:.2f} s"
    )
    assert expected == pytest.approx(measured, rel=0.15)


def test_the_docs_give_its_errors_on_the_published_points(samples):
    model = samples / "models/Qwen3-Coder-480B-A35B-Instruct.config.json"
    page = (Path(__file__).parents[2] / "docs/sizing.md").read_text().replace("−", "-")
    rows = list(csv.DictReader((samples / "results/mingxin_480b_tp8.csv").read_text().split()))
    assert len(rows) == 3
    for row in rows:
        for arm, rate in [("local_nvme", "6.78GB/s"), ("fx100", "10.2GB/s")]:
            count, measured = row["concurrency"], float(row[f"{arm}_ttft_p50_s"])
            time = predicted(model, count, 30_000, rate)
            assert f"| {count} | {time:.2f} s | {measured} s | {time / measured - 1:+.1%} |" in page


def real_cache(config):
    """The numbers that a model keeps for one token, and how many of its layers have a window."""
    import torch
    from transformers import AutoModelForCausalLM

    experts = {"experts_implementation": "batched_mm"} if "expert" in str(config) else {}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **experts).eval()
        layers = model(torch.zeros(1, 2, dtype=torch.long), use_cache=True).past_key_values.layers
    held = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
    values = sum(it.numel() for it in held if it is not None) / 2
    return values, sum(getattr(layer, "is_sliding", False) for layer in layers)


@pytest.mark.filterwarnings("ignore")
def test_every_family_in_transformers_is_sized_right_or_refused(tmp_path):
    from transformers import AutoConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    right, wrong, refused, not_run = [], [], [], []
    for family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            config = AutoConfig.for_model(family)
            config.to_json_file(tmp_path / "config.json", use_diff=False)
        except Exception:
            not_run.append(family)
            continue
        try:
            layout = geometry.read_layout(tmp_path / "config.json")
        except BadInput:
            refused.append(family)
            continue
        try:
            real = real_cache(config)
        except Exception:  # Some default configs are incomplete, and some models need real values.
            not_run.append(family)
            continue
        found = layout.footprint("bfloat16")
        values = (found.per_token + found.per_window_token - layout.index_bytes) / 2
        windowed = layout.layers.get("sliding", 0) + layout.layers.get("chunked", 0)
        (right if (values, windowed) == real else wrong).append(family)
    print(f"\n{len(right)} right, {len(refused)} refused, and not run: {not_run}")
    assert not wrong
    assert len(right) > 80
