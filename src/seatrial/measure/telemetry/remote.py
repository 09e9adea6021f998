"""Sources that the plan names: Prometheus endpoints and power meters."""

import base64
import http.client
import math
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from seatrial.errors import BadInput
from seatrial.measure import tools
from seatrial.measure.telemetry.machine import COSTLY, TIMEOUT
from seatrial.measure.telemetry.source import Raw, Source
from seatrial.metrics.telemetry import counts
from seatrial.plan.telemetry import Endpoint, Exporter, Telemetry

_MIB = 1 << 20
_DCGM_BLANK = 2**47  # From here up, DCGM's floats and 64-bit integers mean "no value".
_DCGM_BLANK_32 = range(0x7FFFFFF0, 1 << 31)
_MOST_SERIES = 1000
_DEVICE_LABELS = ["gpu", "GPU_I_ID", "gpu_id", "id", "engine", "worker_id", "tp_rank", "dp_rank"]
# For each signal, the exporters' names and their scales. The first that is found stands.
_MAPPINGS: dict[str, dict[str, float]] = {
    "engine.running": {
        "vllm:num_requests_running": 1,
        "sglang:num_running_reqs": 1,
        "seatrial_requests_running": 1,
    },
    "engine.waiting": {"vllm:num_requests_waiting": 1, "sglang:num_queue_reqs": 1},
    "engine.queue_time": {
        "vllm:request_queue_time_seconds_sum": 1,
        "sglang:queue_time_seconds_sum": 1,
    },
    "engine.prefill_time": {"vllm:request_prefill_time_seconds_sum": 1},
    "engine.timed": {
        "vllm:request_queue_time_seconds_count": 1,
        "sglang:queue_time_seconds_count": 1,
    },
    "engine.kv_use": {
        "vllm:kv_cache_usage_perc": 1,
        "vllm:gpu_cache_usage_perc": 1,
        "sglang:token_usage": 1,
    },
    "engine.preemptions": {"vllm:num_preemptions_total": 1},
    "engine.input_tokens": {"vllm:prompt_tokens_total": 1, "sglang:prompt_tokens_total": 1},
    "engine.cached_tokens": {"vllm:prompt_tokens_cached_total": 1, "sglang:cached_tokens_total": 1},
    "engine.output_tokens": {
        "vllm:generation_tokens_total": 1,
        "sglang:generation_tokens_total": 1,
    },
    "cache.requested_tokens": {
        "lmcache:num_requested_tokens_total": 1,
        "lmcache_mp_lookup_requested_tokens_total": 1,
    },
    "cache.hit_tokens": {
        "lmcache:num_hit_tokens_total": 1,
        "lmcache_mp_lookup_hit_tokens_total": 1,
    },
    "accelerators.use": {
        "DCGM_FI_DEV_GPU_UTIL": 0.01,
        "gpu_gfx_activity": 0.01,
        "gpu_usage": 0.01,
        "npu_chip_info_utilization": 0.01,
    },
    "accelerators.memory_used": {
        "DCGM_FI_DEV_FB_USED": _MIB,
        "gpu_used_vram": _MIB,
        "npu_chip_info_hbm_used_memory": _MIB,
        "npu_chip_info_used_memory": _MIB,
    },
    "accelerators.temperature": {
        "DCGM_FI_DEV_GPU_TEMP": 1,
        "gpu_junction_temperature": 1,
        "npu_chip_info_temperature": 1,
    },
    "accelerators.power": {
        "DCGM_FI_DEV_POWER_USAGE": 1,
        "gpu_power_usage": 1,
        "npu_chip_info_power": 1,
    },
    "accelerators.pcie_receive": {"DCGM_FI_PROF_PCIE_RX_BYTES": 1},
    "accelerators.pcie_transmit": {"DCGM_FI_PROF_PCIE_TX_BYTES": 1},
}


def sources(settings: Telemetry, base: Path) -> Iterator[Source]:
    """Raises BadInput for what could never answer."""
    for name, exporter in settings.prometheus.items():
        yield Source(f"prometheus.{name}", partial(_scrape, exporter, _trust(exporter, base)))
    power = settings.power
    if power.ipmi:
        command = [tools.require("ipmitool", "ipmitool", {}), "dcmi", "power", "reading"]
        yield Source("ipmi", partial(_ipmi, command), COSTLY)
    if power.redfish:
        login = os.environ.get("SEATRIAL_REDFISH_AUTH", "")
        if login and not power.redfish.url.startswith("https"):
            raise BadInput("SEATRIAL_REDFISH_AUTH would be sent in the clear. Use https.")
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        trust = _trust(power.redfish, base)
        yield Source(
            "redfish", partial(_bmc, power.redfish, trust, headers if login else {}), COSTLY
        )
    if power.command:
        yield Source("meter", partial(_meter, power.command, base), COSTLY)


def _trust(endpoint: Endpoint, base: Path) -> ssl.SSLContext | None:
    if not endpoint.url.startswith("https"):
        return None
    pinned = base / Path(endpoint.certificate).expanduser() if endpoint.certificate else None
    try:
        context = ssl.create_default_context(cafile=pinned)
    except OSError as error:
        raise BadInput(f"{pinned} is not a PEM certificate that can be read.") from error
    context.check_hostname = not pinned  # A BMC's own certificate seldom names its address.
    return context


def _get(url: str, trust: ssl.SSLContext | None, headers: dict[str, str]) -> str:
    """No proxy and no redirect, so that only the named host is contacted."""
    parts = urlsplit(url)
    secure = partial(http.client.HTTPSConnection, context=trust)
    kind = secure if trust else http.client.HTTPConnection
    with closing(kind(parts.netloc, timeout=TIMEOUT)) as connection:
        connection.request("GET", parts.path.rstrip("/") or "/metrics", headers=headers)
        reply = connection.getresponse()
        if reply.status != 200:
            raise BadInput(f"{url} answered {reply.status}")
        if len(body := reply.read(tools.MOST_OUTPUT + 1)) > tools.MOST_OUTPUT or reply.length:
            raise BadInput(
                f"the answer of {url} is cut short, or over {tools.MOST_OUTPUT >> 20} MiB"
            )
        return body.decode(errors="replace")


def _scrape(exporter: Exporter, trust: ssl.SSLContext | None) -> Raw:
    return prometheus(_get(exporter.url, trust, {}), exporter.keep)


def prometheus(text: str, keep: list[str]) -> Raw:
    """Only the wanted lines are parsed, since histograms make up most of an engine's page."""
    mappings = _MAPPINGS | {name: {name: 1} for name in keep}
    wanted = "|".join(name for names in mappings.values() for name in names)
    lines = re.findall(rf"^(?:amd_(?=gpu_))?((?:{wanted})[{{ ].*)", text, re.M)
    if not 0 < len(lines) <= _MOST_SERIES:
        raise BadInput(f'it has {len(lines)} series to record. Name 1 to {_MOST_SERIES} by "keep"')
    series: dict[str, dict[str, float]] = {}
    for family in text_string_to_metric_families("\n".join(lines) + "\n"):
        for name, labels, value, *_ in family.samples:
            known = [it for it in _DEVICE_LABELS if it in labels and name not in keep]
            if name == "DCGM_FI_DEV_POWER_USAGE":  # Each MIG instance repeats its whole card's.
                known = known[:1]
            device = ",".join(f"{it}={labels[it]}" for it in known or sorted(labels))
            devices = series.setdefault(name, {})
            added = devices.get(device, 0) if counts(name) else 0
            devices[device] = math.nan if _is_blank(name, value) else added + value
    raw = Raw()
    for signal, names in mappings.items():
        name = next((it for it in names if it in series), "")
        values = {(signal, it): value * names[name] for it, value in series.get(name, {}).items()}
        if all(map(math.isfinite, values.values())):
            (raw.counters if counts(name) else raw.gauges).update(values)
    return raw


def _is_blank(name: str, value: float) -> bool:
    if not math.isfinite(value):
        return True
    return name.startswith("DCGM") and (value >= _DCGM_BLANK or int(value) in _DCGM_BLANK_32)


def _watts(signal: str, value: object, who: str) -> Raw:
    if not (watts := tools.number(value)) or watts < 0:  # A meter with no reading gives zero.
        raise BadInput(f"{who} gave no reading in watts")
    return Raw({(signal, ""): watts})


def _ipmi(command: list[str]) -> Raw:
    return ipmi(tools.run(command, TIMEOUT).require("ipmitool"))


def ipmi(text: str) -> Raw:
    match = re.search(r"Instantaneous power reading:(.*)", text)
    return _watts("server.power", match and match[1], "ipmitool")


def _bmc(endpoint: Endpoint, trust: ssl.SSLContext | None, headers: dict[str, str]) -> Raw:
    return redfish(_get(endpoint.url, trust, headers))


def redfish(text: str) -> Raw:
    """A chassis's Power, or its EnvironmentMetrics. PowerSubsystem has only ratings."""
    page = tools.json_in(text) or {}
    old = (page.get("PowerControl") or [{}])[0].get("PowerConsumedWatts")
    new = (page.get("PowerWatts") or {}).get("Reading")
    return _watts("server.power", old or new, "this is no Power or EnvironmentMetrics page, or it")


def _meter(command: str, base: Path) -> Raw:
    text = tools.run(command, TIMEOUT, base).require("the command").strip()
    return _watts("meter.power", re.fullmatch(r"[\d.]+ ?W?", text) and text, "the command")
