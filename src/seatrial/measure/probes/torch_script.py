"""Times each device and prints JSON. It needs only torch, so that any Python can run it."""

from __future__ import annotations

import importlib
import json
import sys
import time
from contextlib import suppress
from typing import Any

# Vendors' back ends, for those releases of torch that do not load them unasked.
_PLUGINS = {"npu": "torch_npu", "mlu": "torch_mlu", "musa": "torch_musa", "gcu": "torch_gcu"}


def rate(work: Any, wait: Any, seconds: float) -> float:
    """Calls a second. Batches grow, so that waiting for the device costs ever less."""
    work()
    wait()
    began, done, batch = time.perf_counter(), 0, 1
    while (elapsed := time.perf_counter() - began) < seconds or not done:
        if done and batch * elapsed / done < seconds / 20:
            batch *= 2
        for _ in range(batch):
            work()
        wait()
        done += batch
    return done / elapsed


def measure(torch: Any, kind: str, index: int, settings: dict[str, Any]) -> dict[str, float]:
    backend, side, size = getattr(torch, kind), settings["matrix"], settings["size"]
    device = "cpu" if kind == "cpu" else f"{kind}:{index}"
    backend.set_device(device)

    def timed(work: Any) -> float:
        return rate(work, backend.synchronize, settings["duration"])

    # Random values, since a card multiplies zeros with less power and so at a higher clock.
    dtype = getattr(torch, settings["dtype"])
    one, other, product = (torch.randn(side, side, dtype=dtype, device=device) for _ in range(3))
    found = {"matmul": 2 * side**3 * timed(lambda: torch.mm(one, other, out=product))}
    source, target = (torch.randn(size // 4, device=device) for _ in range(2))
    found["memory_bandwidth"] = 2 * size * timed(lambda: target.copy_(source))  # Read and written.
    if kind != "cpu":
        pinned = torch.randn(size // 4).pin_memory()
        found["host_to_device"] = size * timed(lambda: target.copy_(pinned, non_blocking=True))
    return found


def main(settings: dict[str, Any]) -> None:
    torch = importlib.import_module("torch")
    for plugin in _PLUGINS.values():
        with suppress(ImportError):
            importlib.import_module(plugin)
    kinds = [settings["device"]] if settings["device"] else ["cuda", *_PLUGINS, "xpu", "hpu"]
    usable = [it for it in kinds if hasattr(getattr(torch, it, None), "is_available")]
    kind = next((it for it in usable if getattr(torch, it).is_available()), None)
    if not kind:
        sys.exit(f"torch {torch.__version__} sees no device of kind {', '.join(kinds)}")
    count = getattr(torch, kind).device_count()
    cards = [measure(torch, kind, index, settings) for index in range(count)]
    print(json.dumps({"torch": torch.__version__, "kind": kind, "cards": cards}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
