"""Load clients side by side: 512 streams on one core, against a server that logs its own times.

A peer runs if its variable names a Python that has it: SEATRIAL_VLLM_PYTHON,
SEATRIAL_SGLANG_PYTHON, SEATRIAL_AIPERF_PYTHON. The server is emulated, on a core of its own.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from seatrial import hub
from seatrial.measure.load import endpoint

STREAMS, REQUESTS, INPUT, OUTPUT = 512, 2048, 256, 128
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {"HF_HUB_OFFLINE": "", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
SHAPE = f"--num-prompts {REQUESTS} --max-concurrency {STREAMS} --disable-tqdm"
SHAPE += f" --random-input-len {INPUT} --random-output-len {OUTPUT}"
# Each client's Python, its arguments, its result file, and its p99 TTFT in seconds from that.
CLIENTS = {
    "seatrial load": (
        sys.executable,
        f"-m seatrial load {{url}} --model mock --tokenizer {{tokenizer}} --json"
        f" --input-tokens {INPUT} --output-tokens {OUTPUT} --concurrency {STREAMS}"
        f" --requests {REQUESTS}",
        "stdout",
        lambda found: found["metrics"]["ttft.p99"],
    ),
    "SGLang's Rust client": (
        os.environ.get("SEATRIAL_SGLANG_PYTHON"),
        "-m sglang.benchmark.rust_client --backend vllm --base-url {url} --model mock"
        f" --tokenizer {{tokenizer}} --dataset-name random-ids {SHAPE} --random-range-ratio 1"
        " --warmup-requests 0 --worker-threads 1 --disable-retokenize --output-file result.json",
        "result.json",
        lambda found: found["p99_ttft_ms"] / 1000,
    ),
    "vllm bench serve": (
        os.environ.get("SEATRIAL_VLLM_PYTHON"),
        "-m vllm.entrypoints.cli.main bench serve --backend openai --base-url {url} --model mock"
        f" --tokenizer {{tokenizer}} --dataset-name random {SHAPE} --ready-check-timeout-sec 0"
        " --ignore-eos --save-result --result-filename result.json",
        "result.json",
        lambda found: found["p99_ttft_ms"] / 1000,
    ),
    "AIPerf": (
        os.environ.get("SEATRIAL_AIPERF_PYTHON"),
        "-m aiperf profile -m mock --url {url} --endpoint-type completions --streaming"
        f" --tokenizer {{tokenizer}} --concurrency {STREAMS} --request-count {REQUESTS}"
        f" --isl {INPUT} --osl {OUTPUT} --ui None --no-gpu-telemetry --no-server-metrics"
        " --artifact-dir . --workers-max 1 --record-processors 1 --use-server-token-count",
        "profile_export_aiperf.json",
        lambda found: found["time_to_first_token"]["p99"] / 1000,
    ),
}


def on_core(which):
    core = sorted(os.sched_getaffinity(0))[which]
    return lambda: os.sched_setaffinity(0, [core])


@contextmanager
def token_server(log, ttft=0.2, gap=0.02):
    port, script = endpoint.free_port(), Path(__file__).with_name("_token_server.py")
    command = [sys.executable, script, *map(str, [port, log, ttft, gap])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=on_core(-1)) as server:
        server.stdout.readline()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def follow(client):
    """The time, CPU seconds and memory of a process and its children, until it ends."""
    trace, cpu, root = [], {}, psutil.Process(client.pid)
    while client.poll() is None:
        memory = 0
        with suppress(psutil.NoSuchProcess):
            for process in [root, *root.children(recursive=True)]:
                cpu[process.pid] = sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        trace.append((time.time(), sum(cpu.values()), memory))
        time.sleep(0.1)
    return np.array(trace).T


def measure(name, tokenizer):
    python, arguments, result, p99 = CLIENTS[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            token_server(folder / "log") as url,
            (folder / "stdout").open("w") as out,
            (folder / "stderr").open("w") as err,
        ):
            command = [
                python,
                *shlex.split(arguments.format(url=url, tokenizer=shlex.quote(tokenizer))),
            ]
            began, env = time.time(), os.environ | QUIET
            client = subprocess.Popen(
                command, cwd=folder, env=env, stdout=out, stderr=err, preexec_fn=on_core(0)
            )
            times, cpu, memory = follow(client)
        came, left = np.array(json.loads((folder / "log").read_text()) or [[0, 0]]).T
        if len(came) != REQUESTS or not (folder / result).exists():
            said = (folder / "stdout").read_text()[-1000:] + (folder / "stderr").read_text()[-2000:]
            raise SystemExit(f"{name} sent {len(came)} of {REQUESTS} requests:\n{said}")
        error = p99(json.loads((folder / result).read_text())) - np.percentile(left - came, 99)
    # While requests were in flight, so that neither start-up nor the report counts.
    busy = np.diff(np.interp([came.min(), left.max() + 0.02 * OUTPUT], times, cpu))[0]
    return [
        1e3 * abs(error),
        1e6 * busy / (REQUESTS * OUTPUT),
        came.min() - began,
        memory.max() / 1e6,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, tokenizer = parser.parse_args().rounds, str(hub.file(MODEL, "tokenizer.json").parent)
    found = {name: [] for name, (python, *_) in CLIENTS.items() if python}
    for _ in range(rounds):
        for name, runs in found.items():
            runs.append(measure(name, tokenizer))
            print(name, np.round(runs[-1], 2), file=sys.stderr)
    print(
        "| Client | p99 TTFT error | CPU a chunk | First request | Memory |\n" + "| --- " * 5 + "|"
    )
    for name, runs in found.items():
        error, cpu, start, memory = np.median(runs, axis=0)
        print(f"| {name} | {error:,.2f} ms | {cpu:.1f} µs | {start:.2f} s | {memory:,.0f} MB |")
    for name in CLIENTS.keys() - found.keys():
        print(f"{name} was not run.")


if __name__ == "__main__":
    main()
