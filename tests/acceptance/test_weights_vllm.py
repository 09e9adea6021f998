"""Real vLLM, with its own loader and with ours. Seatrial must be installed in its environment."""

import json
import os
import subprocess

import pytest

from seatrial import hub

PYTHON = os.environ.get("SEATRIAL_VLLM_PYTHON")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALONE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "2",
}
ASK = """
import json, pathlib, sys
from vllm import LLM, SamplingParams
model, load_format, out = sys.argv[1:]
llm = LLM(model, load_format=load_format, dtype="float32", max_model_len=256, enforce_eager=True)
sampling = SamplingParams(temperature=0, max_tokens=12, logprobs=1)
answer = llm.generate("The capital of France is", sampling)[0].outputs[0]
pathlib.Path(out).write_text(json.dumps([answer.text, answer.cumulative_logprob]))
"""


@pytest.mark.skipif(not PYTHON, reason="SEATRIAL_VLLM_PYTHON does not name vLLM's Python")
def test_vllm_gives_the_same_answer_through_our_loader(disk):
    env = os.environ | SETTINGS | {"SEATRIAL_WEIGHTS_CACHE": f"{disk}/cache=1GB"}
    answers = {}
    for load_format in ("seatrial", "safetensors"):
        command = [PYTHON, "-c", ASK, hub.folder(MODEL), load_format, disk / "answer"]
        subprocess.run([*ALONE, *command], env=env, cwd=disk, check=True, timeout=900)
        answers[load_format] = json.loads((disk / "answer").read_text())
    print(answers)
    assert answers["seatrial"] == answers["safetensors"]
    assert "Paris" in answers["seatrial"][0]
    (sums,) = (disk / "cache").rglob("*.sums")
    assert sums.stat().st_size // 8 > 250, "every mebibyte should have passed through our cache"
