"""What is sampled during a run. Counters are given as rates."""

from dataclasses import dataclass
from typing import Literal

from seatrial.units import Unit


@dataclass(frozen=True)
class Signal:
    unit: Unit
    meaning: str
    across: Literal["sum", "max", "mean"] = "sum"
    """How its devices make one figure."""


SIGNALS = {
    "accelerators.use": Signal(Unit.FRACTION, "accelerator use", "mean"),
    "accelerators.memory_used": Signal(Unit.BYTES, "accelerator memory in use"),
    "accelerators.temperature": Signal(Unit.CELSIUS, "hottest accelerator", "max"),
    "accelerators.ecc_uncorrected": Signal(Unit.COUNT, "uncorrected ECC errors"),
    "accelerators.power": Signal(Unit.WATTS, "the cards that report power, and nothing else"),
    "accelerators.pcie_receive": Signal(Unit.BANDWIDTH, "PCIe traffic into the cards"),
    "accelerators.pcie_transmit": Signal(Unit.BANDWIDTH, "PCIe traffic out of the cards"),
    "cpu.use": Signal(Unit.FRACTION, "CPU use", "mean"),
    "cpu.iowait": Signal(Unit.FRACTION, "CPU time waiting for I/O", "mean"),
    "cpu.power": Signal(Unit.WATTS, "CPU packages and, where RAPL counts it, host memory"),
    "memory.available": Signal(Unit.BYTES, "host memory available"),
    "disk.read_bandwidth": Signal(Unit.BANDWIDTH, "disk reads"),
    "disk.write_bandwidth": Signal(Unit.BANDWIDTH, "disk writes"),
    "disk.read_iops": Signal(Unit.IOPS, "disk read requests"),
    "disk.write_iops": Signal(Unit.IOPS, "disk write requests"),
    "disk.queue": Signal(Unit.COUNT, "longest mean disk queue", "max"),
    "disk.latency": Signal(Unit.SECONDS, "slowest disk's mean latency", "max"),
    "network.receive": Signal(Unit.BANDWIDTH, "network traffic in"),
    "network.transmit": Signal(Unit.BANDWIDTH, "network traffic out"),
    "network.drops": Signal(Unit.RATE, "packets dropped or damaged"),
    "rdma.receive": Signal(Unit.BANDWIDTH, "RDMA traffic in"),
    "rdma.transmit": Signal(Unit.BANDWIDTH, "RDMA traffic out"),
    "rdma.retransmits": Signal(Unit.RATE, "RDMA retransmissions"),
    "rdma.congestion": Signal(Unit.RATE, "congestion notices handled"),
    "pfc.pauses": Signal(Unit.RATE, "PFC pause frames, sent and received"),
    "kernel.faults": Signal(Unit.RATE, "fault lines in the kernel log"),
    "server.power": Signal(Unit.WATTS, "the whole server, by its BMC"),
    "meter.power": Signal(Unit.WATTS, "whatever the plan's command meters"),
    "engine.running": Signal(Unit.COUNT, "requests running"),
    "engine.waiting": Signal(Unit.COUNT, "requests waiting"),
    "engine.queue_time": Signal(Unit.COUNT, "seconds queued, a second"),
    "engine.prefill_time": Signal(Unit.COUNT, "seconds in prefill, a second"),
    "engine.timed": Signal(Unit.REQUEST_RATE, "requests whose queueing was timed"),
    "engine.kv_use": Signal(Unit.FRACTION, "device KV cache in use", "max"),
    "engine.preemptions": Signal(Unit.RATE, "requests preempted"),
    "engine.input_tokens": Signal(Unit.TOKEN_RATE, "input tokens"),
    "engine.cached_tokens": Signal(Unit.TOKEN_RATE, "input tokens found in a cache"),
    "engine.output_tokens": Signal(Unit.TOKEN_RATE, "output tokens"),
    "cache.requested_tokens": Signal(Unit.TOKEN_RATE, "tokens asked of LMCache"),
    "cache.hit_tokens": Signal(Unit.TOKEN_RATE, "tokens found in LMCache"),
}


def signal(name: str) -> Signal:
    """One that the user keeps from an endpoint has no known unit."""
    return SIGNALS.get(name) or Signal(Unit.RATE if counts(name) else Unit.COUNT, name)


def counts(name: str) -> bool:
    """Whether an exporter's metric only rises, and so is recorded as a rate."""
    return name.endswith(("_total", "_seconds_sum", "_seconds_count"))
