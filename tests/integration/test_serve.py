import json
import socket
import urllib.error
import urllib.request

import psutil
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families
from support import plans
from support.cli import seatrial, serving
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    MistralConfig,
    MistralForCausalLM,
    PreTrainedTokenizerFast,
)

from seatrial.engine.transformers import TransformersBackend
from seatrial.errors import BadInput
from seatrial.measure.load import prompts

WORDS = prompts.vocabulary(prompts.WORDS)
SHAPE = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 200}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def words(count, key):
    return WORDS.text([key], [count], salt=0)


def post(url, path="/v1/completions", **body):
    try:
        text = OPENER.open(url + path, json.dumps(body).encode()).read().decode()
    except urllib.error.HTTPError as error:
        return json.load(error)
    return text if body.get("stream") else json.loads(text)


def ask(url, prompt, **more):
    found = post(
        url, prompt=prompt, max_tokens=4, temperature=0, logprobs=3, ignore_eos=True, **more
    )
    cached = found["usage"]["prompt_tokens_details"]["cached_tokens"]
    return cached, found["choices"][0]["logprobs"]["token_logprobs"]


def save_model(folder, model):
    """A real architecture with random weights, so that nothing is downloaded."""
    names = [word.strip() for word in WORDS.words]
    names += [f"w{n}" for n in range(200 - len(names))]
    inner = Tokenizer(models.WordLevel({name: n for n, name in enumerate(names)}, "the"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=["emulated", "transformers"])
def engine(request, new_disk_folder):
    folder = new_disk_folder()
    command = plans.SERVE.split()
    if request.param == "transformers":
        torch.manual_seed(0)
        model = save_model(folder / "model", LlamaForCausalLM(LlamaConfig(**SHAPE)))
        command = ["serve", "--model", model, "--name", "tiny", "--device", "cpu"]
    command += ["--kv-tiers", "ram=20MB,./kv=100MB"]
    with serving(*command, cwd=folder) as (url, _):
        yield url, folder, command


def test_a_restore_matches_recompute_even_in_another_process(engine):
    url, folder, command = engine
    computed = {length: ask(url, words(length, length)) for length in (64, 70)}
    assert post(url, "/reset_prefix_cache") == {"success": True}
    with serving(*command, cwd=folder) as (other, _):
        for length, first in computed.items():
            cached, restored = ask(other, words(length, length))
            assert length - 16 <= cached < length
            assert first == (0, pytest.approx(restored, abs=1e-4))


def test_only_a_shared_prefix_with_the_same_salt_is_reused(engine):
    url, head = engine[0], words(40, 1)
    ask(url, head + words(30, 2))
    post(url, "/reset_prefix_cache")
    cached, restored = ask(url, head + words(30, 3))
    alone, computed = ask(url, head + words(30, 3), cache_salt="tenant")
    assert (cached, alone) == (32, 0)
    assert restored == pytest.approx(computed, abs=1e-4)


def test_damaged_kv_is_recomputed_and_counted(engine):
    url, folder, _ = engine
    _, computed = ask(url, prompt := words(50, 4))
    post(url, "/reset_prefix_cache")
    for segment in folder.glob("kv/*.seg"):
        with segment.open("r+b") as file:
            file.write(bytes(segment.stat().st_size))
    assert ask(url, prompt) == (0, pytest.approx(computed, abs=1e-4))
    families = text_string_to_metric_families(OPENER.open(f"{url}/metrics").read().decode())
    totals = {family.name: sum(it.value for it in family.samples) for family in families}
    assert totals["seatrial_kv_bad_blocks"] > 0
    assert totals["seatrial_requests"] >= 2


def test_chat_streams_what_it_would_have_said_whole(engine):
    request = {"messages": [{"role": "user", "content": "the time"}], "max_tokens": 3, "seed": 1}
    request |= {"ignore_eos": True, "logprobs": True, "top_logprobs": 2}
    whole = post(engine[0], "/v1/chat/completions", **request)["choices"][0]
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *events, done = post(engine[0], "/v1/chat/completions", **request, **options).split("data: ")[
        1:
    ]
    *chunks, usage = map(json.loads, events)
    choices = [each["choices"][0] for each in chunks]
    assert (
        "".join(each["delta"]["content"] for each in choices) == whole["message"]["content"] != ""
    )
    assert [each["finish_reason"] for each in choices] == [None, None, "length"]
    assert len(choices[0]["logprobs"]["content"][0]["top_logprobs"]) == 2
    assert (usage["usage"]["completion_tokens"], done) == (3, "[DONE]\n\n")


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ({}, 400, '"prompt" is missing'),
        ({"prompt": "the " * 5000}, 400, "exceed this model's context"),
        ({"prompt": "the", "max_tokens": "many"}, 400, "max_tokens"),
        ({"prompt": "the", "n": 2}, 400, "does not support"),
        ({"prompt": "the", "model": "other"}, 404, 'not "other"'),
    ],
)
def test_a_bad_request_is_explained(engine, body, code, message):
    error = post(engine[0], **body)["error"]
    assert (error["code"], message in error["message"]) == (code, True)


def test_only_the_emulated_engine_says_that_it_is(engine):
    said = (
        "emulated accelerator" in post(engine[0], prompt=["the"], stream=None)["system_fingerprint"]
    )
    assert said == ("--emulated" in engine[2])


def test_a_model_whose_cache_cannot_be_restored_is_refused(tmp_path):
    save_model(tmp_path, MistralForCausalLM(MistralConfig(**SHAPE, sliding_window=8)))
    with pytest.raises(BadInput, match="Only full attention"):
        TransformersBackend(tmp_path, "ram=1MB", device="cpu", dtype=None)


def test_emulated_kv_is_of_the_real_size_and_passes_through_bounded_memory(disk):
    config = plans.TINY_MODEL | {"num_hidden_layers": 124}  # As many bytes a token as a 480B model.
    (disk / "big.json").write_text(json.dumps(config))
    command = ["serve", "--emulated", "--model", "big.json", "--kv-tiers", "./kv=2GB"]
    with serving(*command, cwd=disk) as (url, process):
        ask(url, prompt := words(3201, 0))
        post(url, "/reset_prefix_cache")
        assert ask(url, prompt)[0] == 3200
        server = psutil.Process(process.pid)
        assert server.io_counters().read_bytes >= 3200 * 253_952 > 1.5 * server.memory_info().rss


def test_a_busy_port_is_one_clear_message(disk):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = seatrial(*plans.SERVE.split(), "--port", busy.getsockname()[1], cwd=disk)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "already in use" in done.stderr
