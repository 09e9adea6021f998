"""Was it the claimed storage that was read, physically, and did the right bytes come back?"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from seatrial.evidence.probes import ColdRead
from seatrial.evidence.records import Run
from seatrial.evidence.storage import Device, Reads
from seatrial.evidence.verdict import Check
from seatrial.judge.samples import Load
from seatrial.phrase import Phrase, sentences
from seatrial.plan.schema import Storage
from seatrial.units import Unit, show

LEAST_READ = 0.9
LEAST_RESTORED = 0.75
LEAST_SHARE = 0.05
NOISE_FACTOR = 3
# How far a first token's log-probability may move when the same sums are taken in another order.
LOGPROB_FLOORS = {"float32": 0.002, "float16": 0.06, "bfloat16": 0.3, "fp8": 0.6}

_NO_COUNT = Phrase(
    "the server gave no count of cached tokens. "
    "Start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report."
)
_NOT_THE_ENGINE = Phrase(
    "The device was read, but not by the engine's processes. "
    'If a separate cache server reads for it, set "any_reader: true" on that storage.'
)
_FROM_MEMORY = Phrase(
    'The engine served it from memory or another device. Make "engine.reset" empty its '
    'RAM tier, or set "kv_dtype" if its KV is narrower than the model\'s.'
)


def placement(arm: str, storage: Storage, device: Device) -> Check:
    found = Phrase(
        'Arm "{arm}": {path} is {filesystem} on {source}',
        arm=arm,
        path=storage.path,
        filesystem=device.filesystem,
        source=device.source,
    )
    holds = False
    if device.counters == "none":
        rest = Phrase(", which is memory. Use a folder on a real device.")
    elif storage.transport and storage.transport != device.transport:
        rest = Phrase(
            ", over {transport}, and the plan says {planned}. Is it mounted?",
            transport=device.transport or Phrase("an unknown transport"),
            planned=storage.transport,
        )
    else:
        holds, over = True, Phrase(", over {transport}.", transport=device.transport)
        rest = over if device.transport else Phrase(".")
    return Check("The right device", holds, found + rest, arm)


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
    facts = {"path": cold.path, "asked": _size(asked), "read": _size(read)}
    if holds := read >= LEAST_READ * asked:
        detail = Phrase("The probe of {path} read {asked}, and the counters show {read}.", **facts)
    else:
        detail = Phrase(
            "The probe of {path} read {asked}, but only {read} came from a device. "
            "Probe a folder on real storage.",
            **facts,
        )
    return Check("Physical reads", holds, detail)


def cold_restore(run: Run, load: Load, claimed: Sequence[Storage], shared_tokens: int) -> Check:
    if claimed:
        holds, detail = _read_from(run, load, claimed)
    elif (cached := load.totals["known_cached"]) > shared_tokens * load.totals["ok"]:
        holds = False
        detail = Phrase(
            "names no storage, yet {count:,.0f} tokens came from a cache after the reset. "
            'Name where they are kept in "storage", so that it can be made cold.',
            count=cached,
        )
    elif np.isnan(load.totals["cached_tokens"]):
        # A warm baseline only makes the candidate look worse.
        holds = run.turn.candidate not in (None, run.turn.arm)
        detail = Phrase("names no storage, and {cause}", cause=_NO_COUNT)
    else:
        holds, detail = True, Phrase("names no storage, and recomputed every prompt.")
    detail = Phrase('Arm "{arm}" {detail}', arm=run.turn.arm, detail=detail)
    return Check("Cold reads", holds, detail, run.turn.arm)


def _read_from(run: Run, load: Load, claimed: Sequence[Storage]) -> tuple[bool, str]:
    paths = ", ".join(storage.path for storage in claimed)
    cached, inputs = load.totals["cached_tokens"], load.totals["input_tokens"]
    if np.isnan(cached):
        return False, Phrase("claims {paths}, but {cause}", paths=paths, cause=_NO_COUNT)
    # A conversation whose fill failed is counted as an error, and has nothing to restore.
    if cached < LEAST_RESTORED * inputs * load.totals["ok"] / (
        load.totals["ok"] + load.totals["failed"]
    ):
        return False, Phrase(
            "claims {paths}, but restored only {cached:,.0f} of {inputs:,.0f} tokens. "
            "Check that the engine's cache is on, points there, and holds every conversation.",
            paths=paths,
            cached=cached,
            inputs=inputs,
        )
    if run.wake is None or run.server.kv_bytes_per_token is None:
        return False, Phrase("claims {paths}, but its reads were not counted.", paths=paths)
    wake, needed = run.wake, cached * run.server.kv_bytes_per_token
    read = physical_bytes(wake.reads, any_reader=any(storage.any_reader for storage in claimed))
    facts = {"read": _size(read), "paths": paths, "needed": _size(needed)}
    if read < LEAST_READ * needed:
        elsewhere = physical_bytes(wake.reads, any_reader=True) >= LEAST_READ * needed
        way_out = _NOT_THE_ENGINE if elsewhere else _FROM_MEMORY
        return False, sentences(
            Phrase("read {read} from {paths}, but a cold restore needs {needed}.", **facts), way_out
        )
    if wake.stored < LEAST_READ * needed:
        return False, Phrase(
            "claims {paths}, which holds {stored} of the {needed} restored. "
            "The engine keeps its KV somewhere else.",
            stored=_size(wake.stored),
            **facts,
        )
    for path, device in wake.reads.devices.items():
        if (share := wake.reads.by_device.get(device.id, read)) < LEAST_SHARE * needed:
            return False, Phrase(
                "claims {path}, but read only {read} of {needed} from it.",
                path=path,
                read=_size(share),
                needed=_size(needed),
            )
    if wake.idle_rate * run.seconds > (1 - LEAST_READ) * needed:
        return False, Phrase(
            "shares {paths} with something that reads {rate}, "
            "so the engine's own reads cannot be told apart. Stop the other reader.",
            paths=paths,
            rate=show(wake.idle_rate, Unit.BANDWIDTH),
        )
    return True, Phrase("read {read} from {paths}, where a cold restore needs {needed}.", **facts)


def logprob_gaps(fill: Run, wake: Run) -> list[float]:
    """For each conversation that woke, how far its first token strayed from the fill's."""
    both = fill.first_logprobs.keys() & wake.first_logprobs.keys()
    return [_gap(fill.first_logprobs[index], wake.first_logprobs[index]) for index in both]


def contrasts(fill: Run) -> list[float]:
    """The same gap between different conversations: what another's KV would look like."""
    return [_gap(*pair) for pair in pairwise(fill.first_logprobs.values())]


def _gap(one: dict[str, float], other: dict[str, float]) -> float:
    """A token missing from a list is known only to lie below the last one in it."""
    if not one or not other:
        return np.nan
    return max(
        abs(value - theirs[token]) if token in theirs else value - min(theirs.values())
        for ours, theirs in [(one, other), (other, one)]
        for token, value in ours.items()
    )


def restored_right(run: Run, gaps: list[float], noise: list[float], contrast: list[float]) -> Check:
    """`noise` is the same gap on an arm that recomputes, and `contrast` is from `contrasts`."""
    floor = LOGPROB_FLOORS.get(run.server.dtype or "", LOGPROB_FLOORS["bfloat16"])
    allowed, worst = (
        max(floor, NOISE_FACTOR * float(np.nanmax([0.0, *noise]))),
        max(gaps, default=0),
    )
    detail = Phrase(
        "first-token log-probabilities differ from recompute by at most {gap:.2g}", gap=worst
    )
    holds = False
    if np.isnan(gaps).any():
        detail = Phrase("the server gave no log-probabilities to compare.")
    elif worst > allowed:
        detail += Phrase(
            ", and {allowed:.2g} is allowed. The cache returns wrong KV.", allowed=allowed
        )
    elif contrast and max(contrast) <= allowed:
        detail += Phrase(
            ", but different conversations differ as little, so wrong KV would not show."
        )
    else:
        holds, detail = True, detail + Phrase(", and {allowed:.2g} is allowed.", allowed=allowed)
    detail = Phrase('Arm "{arm}": {detail}', arm=run.turn.arm, detail=detail)
    return Check("Restored KV is right", holds, detail, run.turn.arm)


def _size(size: float) -> str:
    return show(size, Unit.BYTES)
