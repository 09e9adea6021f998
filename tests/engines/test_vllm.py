"""A real vLLM server with a real model, started by the example's script."""

import json
import os
import random
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families
from support.cli import wait_for
from transformers import LlamaConfig, LlamaForCausalLM

from seatrial import hub
from seatrial.measure.load import endpoint

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
BLOCK = 128

pytestmark = pytest.mark.skipif(
    not os.environ.get("SEATRIAL_VLLM_PYTHON"), reason="SEATRIAL_VLLM_PYTHON is not set"
)


class Server:
    def __init__(self, where):
        self.where = where

    def post(self, path, **body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.where}{path}", json.dumps(body).encode(), headers)
        return json.load(OPENER.open(request, timeout=600))

    def ask(self, prompt, tokens=4, **more):
        """How many tokens were cached, and the log-probabilities of the answer."""
        options = {"temperature": 0, "logprobs": 1, "ignore_eos": True} | more
        reply = self.post("/v1/completions", prompt=prompt, max_tokens=tokens, **options)
        cached = (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)
        return cached, pytest.approx(reply["choices"][0]["logprobs"]["token_logprobs"], abs=2e-3)

    def recompute(self, prompt, tokens=4, **more):
        cached, answer = self.ask(prompt, tokens, cache_salt=os.urandom(8).hex(), **more)
        assert cached == 0
        return answer.expected

    def reset(self, query=""):
        wait_for(lambda: self.post(f"/reset_prefix_cache{query}")["success"])

    def total(self, name, tier=""):
        families = text_string_to_metric_families(
            OPENER.open(f"{self.where}/metrics").read().decode()
        )
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name.removesuffix("_total") == f"vllm:{name}"
            and sample.labels.get("tier", "").endswith(tier)
        )


@contextmanager
def vllm(model, tiers, *options):
    where = endpoint.Endpoint("127.0.0.1", endpoint.free_port())
    env = {"KV_CACHE": "seatrial", "SEATRIAL_KV_TIERS": tiers, "SEATRIAL_PORT": str(where.port)}
    command = [ROOT / "examples/vllm-kv/serve.sh", model, "--dtype", "float32"]
    command += ["--max-model-len", "1024", "--block-size", str(BLOCK), *options]
    with psutil.Popen(
        command, env=os.environ | env | {"PYTHONPATH": str(ROOT / "src")}, stdin=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: process.poll() is not None or endpoint.is_up(where), 900)
            assert process.poll() is None
            yield Server(where)
        finally:
            if process.poll() is None:
                family = [process, *process.children(recursive=True)]
                process.terminate()
                for left in psutil.wait_procs(family, 30)[1]:
                    left.kill()


def prompt(seed, length=3 * BLOCK + 20):
    return random.Random(seed).choices(range(100, 1000), k=length)


def flip_a_bit_in_every_page(folder):
    files = list(folder.glob("*.seg"))
    assert files
    for path in files:
        data = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
        data[2000::4096] ^= 64
        with path.open("r+b") as file:
            file.write(data.numpy())
            os.fsync(file.fileno())


@pytest.fixture(scope="module")
def restarted(new_disk_folder):
    """A server, its folder, and the answer that an earlier server gave to prompt 0."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_HUB_OFFLINE")
        hub.folder(MODEL)
    folder = new_disk_folder() / "kv"
    arguments = (
        MODEL,
        f"ram=200MB,{folder}=2GB",
        "--enforce-eager",
        "--num-gpu-blocks-override",
        "13",
    )
    with vllm(*arguments) as first:
        cached, answer = first.ask(prompt(0))
        assert cached == 0
    with vllm(*arguments) as second:
        yield second, folder, answer.expected


def test_a_restore_after_a_restart_matches_recompute(restarted):
    server, _, answer = restarted
    assert server.ask(prompt(0)) == (3 * BLOCK, answer)
    assert server.ask(prompt(0), cache_salt="another tenant") == (0, answer)


def test_after_a_reset_a_restore_comes_from_disk_and_not_from_ram(restarted):
    server = restarted[0]
    answer = server.ask(prompt(1))[1].expected
    server.reset()
    before = [server.total("seatrial_kv_read_bytes", tier) for tier in ("ram", "kv")]
    assert server.ask(prompt(1)) == (3 * BLOCK, answer)
    assert server.total("seatrial_kv_read_bytes", "ram") == before[0]
    assert server.total("seatrial_kv_read_bytes", "kv") == before[1] + 3 * BLOCK * 46080
    assert server.total("seatrial_kv_up") == 2


def test_a_damaged_file_gives_a_recompute_and_a_right_answer_and_is_healed(restarted):
    server, folder, _ = restarted
    answer = server.ask(prompt(2))[1].expected
    server.reset()
    flip_a_bit_in_every_page(folder)
    assert server.ask(prompt(2)) == (0, answer)
    assert server.total("seatrial_kv_bad_blocks") >= 3
    server.reset()
    assert server.ask(prompt(2)) == (3 * BLOCK, answer)


def test_preempted_requests_give_the_same_answers(restarted):
    server, prompts = restarted[0], [prompt(10 + n, 3 * BLOCK - 4) for n in range(4)]
    answers = [server.recompute(each, 12) for each in prompts]
    for each in prompts:
        server.ask(each, 1)
    server.reset()
    with ThreadPoolExecutor(4) as pool:
        assert [it[1] for it in pool.map(lambda each: server.ask(each, 12), prompts)] == answers
    assert server.total("num_preemptions") > 0


def test_resetting_the_external_cache_voids_what_is_stored(restarted):
    server = restarted[0]
    server.ask(prompt(3))
    server.reset("?reset_external=true")
    assert server.ask(prompt(3))[0] == 0


@pytest.mark.parametrize("split", ["--tensor-parallel-size", "--pipeline-parallel-size"])
def test_two_ranks_each_restore_their_own_share(disk, split):
    torch.manual_seed(0)  # Random weights, since the real model's three KV heads do not divide.
    shape = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(**shape, **heads, vocab_size=1024, initializer_range=0.1)
    LlamaForCausalLM(config).save_pretrained(disk / "model")
    options = split, "2", "--skip-tokenizer-init", "--return-tokens-as-token-ids"
    # Not --enforce-eager: on a CPU that skips the warm-up, which a second stage needs.
    options += "--compilation-config", '{"mode": 2, "backend": "eager"}'
    with vllm(disk / "model", f"ram=20MB,{disk}/kv=200MB", *options) as server:
        answer = server.ask(prompt(0))[1].expected
        server.reset()
        assert server.ask(prompt(0)) == (3 * BLOCK, answer)
        assert server.total("seatrial_kv_read_bytes", "kv") == 3 * BLOCK * 2048
        server.reset()
        flip_a_bit_in_every_page(disk / "kv")
        assert server.ask(prompt(0)) == (0, answer)
