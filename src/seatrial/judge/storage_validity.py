"""Was it the claimed storage that was read, physically, and did the right bytes come back?"""

from collections.abc import Sequence

import numpy as np

from seatrial.evidence.probes import ColdRead
from seatrial.evidence.records import Run
from seatrial.evidence.requests import column, succeeded
from seatrial.evidence.storage import Device, Reads
from seatrial.evidence.verdict import Check
from seatrial.judge.samples import Load
from seatrial.plan.schema import Storage
from seatrial.units import Unit, show

LEAST_READ = 0.9
LEAST_RESTORED = 0.75
NOISE_FACTOR = 3
# How far a first token's log-probability may move when the same sums are taken in another order.
LOGPROB_FLOORS = {"float32": 0.002, "float16": 0.06, "bfloat16": 0.3, "fp8": 0.6}


def placement(arm: str, storage: Storage, device: Device) -> Check:
    found = f"{storage.path} is {device.filesystem} on {device.source}"
    if device.counters == "none":
        detail = f'Arm "{arm}": {found}, which is memory. Use a folder on a real device.'
        return Check("The right device", False, detail, arm)
    if storage.transport and storage.transport != device.transport:
        detail = (
            f'Arm "{arm}": {found}, over {device.transport or "an unknown transport"}, '
            f"and the plan says {storage.transport}. Is it mounted?"
        )
        return Check("The right device", False, detail, arm)
    over = f", over {device.transport}" if device.transport else ""
    return Check("The right device", True, f'Arm "{arm}": {found}{over}.', arm)


def physical_bytes(reads: Reads, *, any_reader: bool = False) -> int:
    """A device's counter says where and the engine's says who, so the smaller of them stands."""
    kinds = {device.counters for device in reads.devices.values()}
    by_device = sum(reads.by_device.values())
    if reads.by_engine is None:
        return by_device
    if "process" in kinds:
        return reads.by_engine
    return by_device if any_reader else min(by_device, reads.by_engine)


def probe_was_physical(cold: ColdRead) -> Check:
    read, asked = physical_bytes(cold.reads), cold.size
    detail = f"The probe of {cold.path} read {_size(asked)}"
    if read >= LEAST_READ * asked:
        return Check("Physical reads", True, f"{detail}, and the counters show {_size(read)}.")
    detail += f", but only {_size(read)} came from a device. Probe a folder on real storage."
    return Check("Physical reads", False, detail)


def cold_restore(run: Run, load: Load, claimed: Sequence[Storage], shared_tokens: int) -> Check:
    who, ok = f'Arm "{run.turn.arm}"', succeeded(load.requests)
    cached, inputs = (column(load.requests, name)[ok] for name in ("cached_tokens", "input_tokens"))

    def found(holds: bool, detail: str) -> Check:
        return Check("Cold reads", holds, f"{who} {detail}", run.turn.arm)

    if not claimed:
        if np.nansum(cached) > shared_tokens * len(cached):
            return found(
                False,
                f"names no storage, yet {np.nansum(cached):,.0f} tokens came from a cache after "
                'the reset. Name where they are kept in "storage", so that it can be made cold.',
            )
        if np.isnan(cached).any():
            return found(True, "names no storage, and the server gives no count of cached tokens.")
        return found(True, "names no storage, and recomputed every prompt.")

    paths = ", ".join(storage.path for storage in claimed)
    if np.isnan(cached).any():
        return found(
            False,
            f"claims {paths}, but the server gave no count of cached tokens. "
            "Start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report.",
        )
    if cached.sum() < LEAST_RESTORED * inputs.sum():
        return found(
            False,
            f"claims {paths}, but restored only {cached.sum():,.0f} of {inputs.sum():,.0f} tokens. "
            "Check that the engine's cache is on, points there, and holds every conversation.",
        )
    if run.reads is None or run.server.kv_bytes_per_token is None:
        return found(False, f"claims {paths}, but its reads were not counted.")
    needed = float(cached.sum()) * run.server.kv_bytes_per_token
    read = physical_bytes(run.reads, any_reader=any(storage.any_reader for storage in claimed))
    detail = f"read {_size(read)} from {paths}"
    if read >= LEAST_READ * needed:
        return found(True, f"{detail}, where a cold restore needs {_size(needed)}.")
    if physical_bytes(run.reads, any_reader=True) >= LEAST_READ * needed:
        way_out = (
            "The device was read, but not by the engine's processes. "
            'If a separate cache server reads for it, set "any_reader: true" on that storage.'
        )
    else:
        way_out = (
            'The engine served it from memory or another device. Make "engine.reset" empty its '
            'RAM tier, or set "kv_dtype" if its KV is narrower than the model\'s.'
        )
    return found(False, f"{detail}, but a cold restore needs {_size(needed)}. {way_out}")


def logprob_gaps(fill: Run, wake: Run, load: Load) -> list[float]:
    """For each conversation that woke, how far its first token strayed from the fill's."""
    woken = column(load.requests, "index")[succeeded(load.requests)].astype(int)
    return [_gap(fill.first_logprobs[index], wake.first_logprobs[index]) for index in woken]


def _gap(one: dict[str, float], other: dict[str, float]) -> float:
    """A token missing from a list is known only to lie below the last one in it."""
    if not one or not other:
        return np.nan
    return max(
        abs(value - theirs[token]) if token in theirs else value - min(theirs.values())
        for ours, theirs in [(one, other), (other, one)]
        for token, value in ours.items()
    )


def restored_right(run: Run, gaps: Sequence[float], noise: Sequence[float]) -> Check:
    """`noise` is the same gap, measured on an arm that recomputes."""
    who = f'Arm "{run.turn.arm}"'
    if np.isnan(gaps).any():
        detail = f"{who} gave no log-probabilities to compare, or a fill request failed."
        return Check("Restored KV is right", False, detail, run.turn.arm)
    floor = LOGPROB_FLOORS.get(run.server.dtype or "", LOGPROB_FLOORS["bfloat16"])
    allowed = max(floor, NOISE_FACTOR * float(np.nanmax([0.0, *noise])))
    holds = max(gaps, default=0) <= allowed
    detail = (
        f"{who}: first-token log-probabilities differ from recompute by at most "
        f"{max(gaps, default=0):.2g}, and {allowed:.2g} is allowed."
    )
    cause = "" if holds else " The cache returns wrong KV."
    return Check("Restored KV is right", holds, detail + cause, run.turn.arm)


def _size(size: float) -> str:
    return show(size, Unit.BYTES)
