"""What `vllm bench serve --save-result` writes, with or without --save-detailed."""

import re
from typing import Any

from seatrial.evidence import requests
from seatrial.measure.results.run import ImportedRun, level

_SUMMARY = re.compile(r"(mean|median|p[0-9.]+)_(ttft|tpot|itl|e2el)_ms")
_OURS = {"median": "p50", "e2el": "latency"}


def run(found: dict[str, Any]) -> ImportedRun:
    seconds, arm = float(found["duration"]), found.get("label")
    load = level(found.get("max_concurrency"), found.get("request_rate"))
    if found.get("ttfts"):
        columns = [found[name] for name in ("ttfts", "itls", "input_lens", "output_lens", "errors")]
        rows = [_request(index, *row) for index, row in enumerate(zip(*columns, strict=True))]
        return ImportedRun(requests=requests.table(rows), seconds=seconds, arm=arm, level=load)
    ok = found["completed"]
    values = {
        "throughput": found["output_throughput"],
        "request_rate": found["request_throughput"],
        "requests.ok": ok,
        "requests.failed": found.get("failed", found["num_prompts"] - ok),
    }
    for name, value in found.items():
        if match := _SUMMARY.fullmatch(name):
            statistic, timing = (_OURS.get(part, part) for part in match.groups())
            values[f"{timing}.{statistic}"] = value / 1000
    tokens = found["total_input_tokens"] / max(ok, 1), found["total_output_tokens"] / max(ok, 1)
    numbers = {name: float(value) for name, value in values.items()}
    return ImportedRun(numbers, arm=arm, level=load, tokens=tokens if ok else None)


def _request(
    index: int, ttft: float, gaps: list[float], sent: int, got: int, error: str
) -> requests.Request:
    if error or not got:
        return requests.Request(index, 0.0, error=error.strip().rpartition("\n")[2] or "no output")
    return requests.Request(
        index, 0.0, ttft, ttft + sum(gaps), gaps, input_tokens=sent, output_tokens=got
    )
