"""A cold restore of 4k tokens on real vLLM, through our connector and through LMCache's.

SEATRIAL_VLLM_PYTHON names a Python with vLLM and LMCache. The servers take turns.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import psutil

from seatrial import hub
from seatrial.measure import cold
from seatrial.measure.load import endpoint

ROOT = Path(__file__).parents[1].absolute()
EXAMPLE = ROOT / "examples/vllm-kv"
MODEL, RESTORED, KV_BYTES = "HuggingFaceTB/SmolLM2-135M-Instruct", 4096, 46080
PROMPT = random.Random(0).choices(range(100, 40000), k=RESTORED + 4)
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
OURS = "Seatrial"


def lmcache(**storage):
    return {"KV_CACHE": "lmcache", "LMCACHE_STORAGE": json.dumps(storage | {"base_path": "kv"})}


CONTENDERS = {
    OURS: {"KV_CACHE": "seatrial", "SEATRIAL_KV_TIERS": "ram=1GB,./kv=10GB"},
    "LMCache, fs": lmcache(type="fs"),
    "LMCache, native fs with direct I/O": lmcache(type="fs_native", use_odirect=True),
}


@contextmanager
def server(settings, scratch):
    ports = ["SEATRIAL_PORT", "LMCACHE_PORT", "LMCACHE_HTTP_PORT"]
    env = os.environ | settings | {name: str(endpoint.free_port()) for name in ports}
    env |= {"PYTHONPATH": str(ROOT / "src"), "HF_HUB_OFFLINE": "1"}
    command = [EXAMPLE / "serve.sh", MODEL, "--dtype", "float32", "--max-model-len", "8192"]
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            [*command, "--enforce-eager"], cwd=folder, env=env, stdout=log, stderr=log
        )
    try:
        yield process, env, folder
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for each in family:
            each.kill()
        psutil.wait_procs(family)


def wait_until_up(process, env, folder):
    while not endpoint.is_up(endpoint.Endpoint("127.0.0.1", int(env["SEATRIAL_PORT"]))):
        if process.poll() is not None:
            raise SystemExit(f"vLLM did not start:\n{(folder / 'log').read_text()[-3000:]}")
        time.sleep(0.5)


def ask(env):
    """Seconds to the only token, cached tokens, and that token's log-probability."""
    body = json.dumps({"prompt": PROMPT, "max_tokens": 1, "temperature": 0, "logprobs": 1})
    url = f"http://127.0.0.1:{env['SEATRIAL_PORT']}/v1/completions"
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
    began = time.perf_counter()
    reply = json.load(OPENER.open(request, timeout=600))
    took, details = time.perf_counter() - began, reply["usage"]["prompt_tokens_details"] or {}
    return took, details.get("cached_tokens"), reply["choices"][0]["logprobs"]["token_logprobs"][0]


def bytes_read(process):
    return sum(it.io_counters().read_bytes for it in [process, *process.children(recursive=True)])


def restore(name, process, env, folder, expected):
    subprocess.run([sys.executable, EXAMPLE / "reset.py"], env=env, check=True, timeout=120)
    cold.evict(folder / "kv")
    time.sleep(1.5)  # A vLLM that has just worked spins for a second.
    before = bytes_read(process)
    took, cached, logprob = ask(env)
    read = bytes_read(process) - before
    if cached != RESTORED or read < RESTORED * KV_BYTES or abs(logprob - expected) > 1e-3:
        raise SystemExit(
            f"{name} made no cold, right restore: {cached} tokens cached, {read} bytes read, "
            f"log-probability {logprob} against {expected}."
        )
    return took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--dir", default="/var/tmp", help="a folder on the disk to use")
    options = parser.parse_args()
    if not os.environ.get("SEATRIAL_VLLM_PYTHON"):
        return print("The vLLM restore was not run: SEATRIAL_VLLM_PYTHON is not set.")
    hub.folder(MODEL)
    with tempfile.TemporaryDirectory(dir=options.dir) as scratch, ExitStack() as stack:
        servers = {
            name: stack.enter_context(server(settings, scratch))
            for name, settings in CONTENDERS.items()
        }
        for each in servers.values():
            wait_until_up(*each)
        computed = {name: ask(env) for name, (_, env, _) in servers.items()}
        names, times = list(servers), {name: [] for name in servers}
        for round_ in range(options.rounds + 1):  # Round 0 warms up, and is not counted.
            for name in names[round_ % len(names) :] + names[: round_ % len(names)]:
                times[name].append(restore(name, *servers[name], computed[name][2]))
                print(f"{name}: {times[name][-1]:.3f} s", file=sys.stderr)
        floor = median(ask(servers[OURS][1])[0] for _ in range(5))
    ttft = {name: median(runs[1:]) for name, runs in times.items()}
    best = min(seconds for name, seconds in ttft.items() if name != OURS)
    ttft |= {
        "Recompute, once": min(it[0] for it in computed.values()),
        "Already on the device": floor,
    }
    print("| 4,096 tokens | TTFT |\n| --- | --- |")
    for name, seconds in ttft.items():
        print(f"| {name} | {seconds:.3f} s |")
    return print(f"\n{best / ttft[OURS]:.2f}× sooner than the better LMCache. The target is 2×.")


if __name__ == "__main__":
    main()
