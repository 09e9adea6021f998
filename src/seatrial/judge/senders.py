"""A cluster's requests by the node that sent them. One bad node hardly moves the whole."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from seatrial.evidence.records import Run
from seatrial.evidence.requests import column, succeeded
from seatrial.evidence.verdict import Check
from seatrial.judge.storage_validity import LEAST_READ, LEAST_RESTORED
from seatrial.phrase import Phrase, some


def figures(tables: Iterable[pa.Table], names: list[str]) -> dict[str, dict[str, float]]:
    ok, failed, waited = np.zeros((3, len(names)))
    for table in tables:
        senders, good = table["sender"].to_numpy(), succeeded(table)
        ok += np.bincount(senders[good], minlength=len(names))
        failed += np.bincount(senders[~good], minlength=len(names))
        waited += np.bincount(senders[good], column(table, "ttft")[good], len(names))
    return {
        name: {"requests.ok": good, "requests.failed": bad}
        | ({"ttft.mean": seconds / good} if good else {})
        for name, good, bad, seconds in zip(
            names, ok.tolist(), failed.tolist(), waited.tolist(), strict=True
        )
        if good + bad
    }


def each_was_cold(run: Run, table: pa.Table, lost: pa.Table, names: list[str]) -> Iterator[Check]:
    """Where each node loads its own engine. `lost` is the fill, whose failures left no KV."""
    unfilled = column(lost, "index")[~succeeded(lost)]
    counted = succeeded(table) & ~np.isin(column(table, "index"), unfilled)
    cached, inputs = (
        np.bincount(table["sender"].to_numpy()[counted], column(table, it)[counted], len(names))
        for it in ("cached_tokens", "input_tokens")
    )
    read = np.array([run.wake.by_node.get(name, 0) if run.wake else 0 for name in names])
    needed = cached * (run.server.kv_bytes_per_token or np.nan)
    sound = (cached >= LEAST_RESTORED * inputs) & (read >= LEAST_READ * needed)
    if short := [name for name, holds in zip(names, sound, strict=True) if not holds]:
        detail = Phrase(
            'On {nodes}, arm "{arm}" recomputed its conversations, or did not read them from its '
            "storage. Check those nodes' mounts and engines.",
            nodes=some(short),
            arm=run.turn.arm,
        )
        yield Check("Cold reads", False, detail, run.turn.arm)
