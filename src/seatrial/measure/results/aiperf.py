"""AIPerf's summary, profile_export_aiperf.json, and its records, profile_export.jsonl."""

import re
from typing import Any

from seatrial.errors import BadInput
from seatrial.evidence import requests
from seatrial.measure.results.run import ImportedRun, level

_TIMINGS = {
    "time_to_first_token": "ttft",
    "time_to_first_output_token": "answer_ttft",
    "inter_token_latency": "tpot",  # AIPerf's is a mean over each request.
    "inter_chunk_latency": "itl",
    "request_latency": "latency",
}
_SCALARS = {
    "output_token_throughput": "throughput",
    "request_throughput": "request_rate",
    "request_count": "requests.ok",
}
_SECONDS = {"ms": 1e-3, "sec": 1.0}


def summary(found: dict[str, Any]) -> ImportedRun:
    if found.get("was_cancelled"):
        raise BadInput("this run was cancelled, so it cannot be judged.")
    values = {ours: float(found[name]["avg"]) for name, ours in _SCALARS.items() if name in found}
    values["requests.failed"] = float(sum(each["count"] for each in found["error_summary"]))
    values.setdefault("requests.ok", 0)
    for name, ours in _TIMINGS.items():
        for statistic, value in (found.get(name) or {}).items():
            if re.fullmatch(r"avg|max|p[0-9]+", statistic):
                key = f"{ours}.{statistic.replace('avg', 'mean')}"
                values[key] = value * _SECONDS[found[name]["unit"]]
    phase = found["input_config"]["phases"][-1]
    sent, got = (found.get(f"{way}_sequence_length") for way in ("input", "output"))
    tokens = (float(sent["avg"]), float(got["avg"])) if sent and got else None
    return ImportedRun(
        values, level=level(phase.get("concurrency"), phase.get("rate")), tokens=tokens
    )


def records(found: list[dict[str, Any]]) -> ImportedRun:
    measured = [each for each in found if each["metadata"]["benchmark_phase"] == "profiling"]
    began = min(each["metadata"]["request_start_ns"] for each in measured)
    ended = max(each["metadata"]["request_end_ns"] for each in measured)
    rows = [_request(index, each) for index, each in enumerate(measured)]
    return ImportedRun(requests=requests.table(rows), seconds=(ended - began) / 1e9)


def _request(index: int, record: dict[str, Any]) -> requests.Request:
    if record.get("error") or record["metadata"].get("was_cancelled"):
        return requests.Request(
            index, 0.0, error=(record.get("error") or {}).get("message") or "cancelled"
        )
    metrics = record["metrics"]

    def value(name: str, timed: bool = True) -> Any:
        if name not in metrics:
            return None
        found, scale = metrics[name]["value"], _SECONDS[metrics[name]["unit"]] if timed else 1
        return [each * scale for each in found] if isinstance(found, list) else found * scale

    return requests.Request(
        index,
        0.0,
        value("time_to_first_token"),
        value("request_latency"),
        value("inter_chunk_latency") or [],
        value("time_to_first_output_token"),
        input_tokens=value("input_sequence_length", timed=False),
        output_tokens=value("output_sequence_length", timed=False),
    )
