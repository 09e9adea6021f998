"""A small plan for tests to vary."""

import shlex
import sys
from pathlib import Path

import yaml

TINY_MODEL = {
    "dtype": "float32",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "max_position_embeddings": 4096,
    "num_attention_heads": 8,
    "num_hidden_layers": 4,
    "num_key_value_heads": 4,
    "vocab_size": 1000,
}
TINY_KV_BYTES = 4 * 2 * 4 * 64 * 4
# A prefill of 160 tokens takes about 0.15 s, and a decode step 20 ms.
SERVE = "serve --emulated --model tiny.json --name tiny --tflops 0.022 --memory-bandwidth 2GB/s"
CHEAT = f"exec {shlex.join([sys.executable, str(Path(__file__).with_name('cheat.py'))])} {SERVE}"
NO_CHANGE = {"apply": None, "revert": None}  # For a candidate that may share the machine.


def compare(*require, pairs=3, workloads=("restore",), **more):
    require = list(require) or ["restore.ttft.p50 improves >= 25%"]
    gate = {"name": "G3", "kind": "compare", "workloads": list(workloads), "pairs": pairs}
    return gate | {"require": require} | more


def soak(*require, duration="1s", workloads=("chat",), **more):
    gate = {"name": "G4", "kind": "soak", "workloads": list(workloads), "duration": duration}
    return gate | {"require": list(require)} | more


def inspect(*require):
    return {"name": "G1", "kind": "inspect", "require": list(require) or ["cpu.count >= 1"]}


def plan(*gates, engine=None, baseline=None, candidate=None, env=None, **top):
    disk = {
        "apply": "echo apply >> hooks.log",
        "revert": "echo revert >> hooks.log",
        "env": {"SEATRIAL_KV_TIERS": "./kv=200MB"} | (env or {}),
        "storage": ["./kv"],
    }
    sizes = {"input_tokens": 160, "output_tokens": 3}
    return {
        "name": "test",
        "model": "tiny",
        "tokenizer": "words",
        "engine": {"url": "http://127.0.0.1:0", "start": CHEAT} | (engine or {}),
        "arms": {"recompute": baseline or {}, "disk": disk | (candidate or {})},
        "workloads": {
            "restore": {"kind": "restore", "conversations": 2, **sizes},
            "chat": {
                "kind": "synthetic",
                "requests": 4,
                "concurrency": 2,
                **sizes,
                "input_tokens": 32,
            },
        },
        "gates": list(gates) or [compare()],
    } | top


def write(folder, content):
    path = folder / "plan.yaml"
    path.write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path
