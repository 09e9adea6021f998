"""The load client at full size, and against real engines."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.cli import journal, seatrial, trial, verdict, wait_for, with_peak_memory
from support.plans import plan, soak
from tokenizers import Tokenizer

from seatrial import hub
from seatrial.measure.load import endpoint, prompts, script
from seatrial.measure.load.calls import Audience, Writer
from seatrial.plan.workloads import Synthetic

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVER = Path(__file__).parents[2] / "benchmarks/_token_server.py"
QUIET = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
QUIET |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(autouse=True)
def _online(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")


@contextmanager
def server(command, **env):
    where = endpoint.Endpoint("127.0.0.1", endpoint.free_port())
    arguments = shlex.split(command.replace("PORT", str(where.port)))
    with subprocess.Popen(
        arguments, env=os.environ | QUIET | env, stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: process.poll() is not None or endpoint.is_up(where), 600)
            yield where
        finally:
            process.terminate()


@pytest.mark.parametrize(
    "name",
    [MODEL, "google-t5/t5-small", "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"],
)
def test_200_prompts_of_32k_tokens_are_quick_and_exact(name):
    path, workload = hub.file(name, "tokenizer.json"), Synthetic(requests=200, input_tokens=32768)
    began = time.monotonic()
    writer = Writer(
        Audience([endpoint.Endpoint("127.0.0.1", 1)], "m", prompts.vocabulary(str(path))),
        workload,
        1,
    )
    calls = list(map(writer.call, script.synthetic(workload, workload.levels[0], 0)))
    took = time.monotonic() - began
    print(f"\n{name}: {took:.2f} s, loading the tokenizer included")
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    texts = (json.loads(call.message.partition(b"\r\n\r\n")[2])["prompt"] for call in calls)
    assert {len(tokenizer.encode(text).ids) for text in texts} == {32768}
    assert took < 2


def test_memory_is_flat_from_100_000_to_a_million_requests(tmp_path):
    peaks = []
    with server(f"{sys.executable} {SERVER} PORT {tmp_path}/log 0 0") as where:
        for count in (100_000, 1_000_000):
            options = f"--model mock --tokenizer words --input-tokens 16 --output-tokens 4 --concurrency 32 --requests {count} --json"
            said, peak = with_peak_memory("load", where, *options.split())
            assert json.loads(said)["metrics"]["requests.ok"] == count
            peaks.append(peak / 1e6)
    print(f"\n{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB")
    assert peaks[1] < 1.05 * peaks[0]


def needs(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return os.environ[variable]


def load(where, *more, model=MODEL):
    shape = ["--input-tokens", 200, "--output-tokens", 8, "--concurrency", 2, "--requests", 6]
    done = seatrial("load", where, "--model", model, *shape, *more, "--json")
    assert done.json["metrics"]["error_rate"] == 0, done.stderr
    print(
        done.json["notes"],
        {name: done.json["metrics"][name] for name in ("ttft.p50", "requests.retried")},
    )
    return done.json["metrics"]


def counters(where):
    totals = {}
    for family in text_string_to_metric_families(
        endpoint.call(where, "GET", "/metrics", 9)[1].decode()
    ):
        for sample in family.samples:
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
    return totals


def test_vllm_counts_what_we_count(disk):
    command = f"{needs('SEATRIAL_VLLM_PYTHON')} -m vllm.entrypoints.cli.main serve {hub.folder(MODEL)} --served-model-name {MODEL}"
    command += " --host 127.0.0.1 --port PORT --dtype float32 --max-model-len 2048 --enforce-eager --enable-prompt-tokens-details"
    with server(
        command,
        VLLM_SERVER_DEV_MODE="1",
        VLLM_CPU_KVCACHE_SPACE="1",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
    ) as where:
        load(where, "--api", "chat", "--turns", 2, "--requests", 2)
        load(where, "--no-stream", "--requests", 2)
        content = plan(soak("error_rate == 0", workloads=["restore"]), arms={"only": {}})
        content |= {"engine": {"url": str(where)}, "model": MODEL, "tokenizer": MODEL}
        metrics = trial(disk, content).json["metrics"]
        assert verdict(disk)["verdict"] == "pass"
        assert metrics["restore.hit_rate"] == 0 < metrics["restore.warm.hit_rate"]
        assert len(journal(disk, "run")[0]["first_logprobs"]["0"]) == 5
        before = counters(where)
        ours = load(where, "--input-tokens", 400, "--hit-rate", "70%")
        theirs = {
            name.removeprefix("vllm:"): total - before.get(name, 0)
            for name, total in counters(where).items()
        }
    pairs = {
        "requests": (ours["requests.ok"], theirs["request_success_total"]),
        "input tokens": (6 * 400, theirs["prompt_tokens_total"]),
        "output tokens": (
            ours["throughput"] / ours["request_rate"] * 6,
            theirs["generation_tokens_total"],
        ),
        "cached tokens": (ours["hit_rate"] * 6 * 400, theirs["prefix_cache_hits_total"]),
        "mean TTFT": (ours["ttft.mean"], theirs["time_to_first_token_seconds_sum"] / 6),
        "mean latency": (ours["latency.mean"], theirs["e2e_request_latency_seconds_sum"] / 6),
    }
    print(f"\nours and vLLM's: {pairs}")
    for name, (one, other) in pairs.items():
        assert one == pytest.approx(other, rel=0.03 if "mean" in name else 1e-9)


def test_llama_cpp():
    with server(
        f"llama-server --model {needs('SEATRIAL_GGUF')} --host 127.0.0.1 --port PORT --parallel 2 --ctx-size 2048"
    ) as where:
        for api in ("completions", "chat"):
            assert load(where, "--api", api)["requests.ok"] == 6


def test_transformers_serve():
    program, model = needs("SEATRIAL_TRANSFORMERS"), str(hub.folder(MODEL))
    with server(f"{program} serve {model} --host 127.0.0.1 --port PORT --dtype float32") as where:
        for api in ("completions", "chat"):
            assert load(where, "--api", api, "--concurrency", 1, model=model)["requests.ok"] == 6
