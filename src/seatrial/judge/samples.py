"""From raw records to a metric. Unknown is NaN, and a failed request takes for ever."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from seatrial.evidence.requests import Floats, column, succeeded
from seatrial.judge import costing, distribution
from seatrial.judge.costing import Rates
from seatrial.judge.distribution import Distribution
from seatrial.judge.readings import Reading
from seatrial.metrics import LOAD, Metric
from seatrial.metrics.cost import COST
from seatrial.plan.workloads import Slo

LAG_SECONDS = 0.005
SHORTEST_INPUT = 0.95
_MOST_ERRORS = 20
_MOSTLY_COMPUTED = 0.9
_LARGEST_BLOCK = 256


@dataclass(frozen=True, slots=True)
class Load:
    """All that is judged of some requests. These merge, so memory need not grow with a run."""

    totals: dict[str, float]
    timings: dict[str, Distribution]
    doubted: dict[str, tuple[Distribution, Distribution]]
    """Where the client lagged: the timing at its least and at its most."""
    errors: Counter[str]
    seconds: float = 0.0
    stall: float = 0.0
    at: float = 0.0
    """Its middle, on the trial's clock."""
    pace: float = math.inf
    """Seconds an input token, in the quickest prefill that had next to nothing from a cache."""
    read: dict[str, Reading] = field(default_factory=dict)
    """Telemetry, by signal."""
    rates: Rates = field(default_factory=Rates)


@dataclass(frozen=True)
class Tally:
    """Values that need no arithmetic: an inventory, a probe's result, a count of faults."""

    values: dict[str, float]
    texts: dict[str, list[str]] = field(default_factory=dict)
    """One entry for each device. A name is left out if any device's is unknown."""


Sample = Load | Tally


def of_requests(
    requests: pa.Table, slo: Slo | None = None, seconds: float = 0, stall: float = 0, at: float = 0
) -> Load:
    ok = succeeded(requests)
    read = {
        name: column(requests, name)
        for name in requests.column_names
        if name not in ("index", "gaps", "error")
    }
    paced = ok & (read["streamed"] > 0) & ~(read["output_tokens"] <= 1)
    steps = np.where(paced, read["output_tokens"] - 1, 1)
    each = {
        "ttft": read["ttft"],
        "answer_ttft": read["answer_ttft"],
        "latency": read["latency"],
        "tpot": np.where(paced, (read["latency"] - read["ttft"]) / steps, 0),
    }
    whole_lag = read["ttft_lag"] + read["read_lag"]
    doubts = {"ttft": read["ttft_lag"], "tpot": read["read_lag"] / steps}
    pairs = {
        name: (np.where(ok, values, np.inf)[kept], doubts.get(name, whole_lag)[kept])
        for name, values in each.items()
        for kept in [paced | ~ok if name == "tpot" else slice(None)]
    }
    pairs["itl"] = _gaps(requests, ok, read["read_lag"])
    longest = {"itl": float(np.fmax.reduce(read["longest_gap"], initial=-np.inf))}

    good = ok.copy()
    for name, limit in slo.model_dump(exclude_none=True).items() if slo else []:
        good &= each[name] <= limit
    done = {name: values[ok] for name, values in read.items()}
    # A server that counts no hits can have had none where there was nothing to reuse.
    cached = np.where(
        np.isnan(done["cached_tokens"]) & (done["reusable"] == 0), 0, done["cached_tokens"]
    )
    computed = done["input_tokens"] - cached
    fresh = (computed > _MOSTLY_COMPUTED * done["input_tokens"]) & (done["streamed"] > 0)
    totals = {
        "ok": ok.sum(),
        "failed": len(ok) - ok.sum(),
        "good": good.sum() if slo else math.nan,
        "served": good.sum(),
        "served_tokens": read["output_tokens"][good].sum(),
        "retried": read["retries"].sum(),
        "send_lag": read["send_lag"].sum(),
        **{name: done[name].sum() for name in ("input_tokens", "output_tokens", "cached_tokens")},
        "wrong_outputs": (done["output_tokens"] != done["asked_output"]).sum(),
        "short_inputs": (done["input_tokens"] < SHORTEST_INPUT * done["asked_input"]).sum(),
        "known_cached": np.nansum(done["cached_tokens"]),
        "unearned_hits": np.fmax(done["cached_tokens"] - done["reusable"], 0).sum(),
        **{name: done[name].sum() for name in ("reusable", "ttft", "ttft_lag", "latency")},
        "rounded_off": _rounded_off(cached, done["reusable"]),
        "computed_tokens": computed.sum(),
        "waiting": _any_of(done["sent"], done["ttft"]),
        "active": _any_of(done["sent"], done["latency"]),
    }
    return Load(
        {name: float(total) for name, total in totals.items()},
        {name: distribution.of(it, longest.get(name, -np.inf)) for name, (it, _) in pairs.items()},
        {
            name: (distribution.of(values - doubt), distribution.of(values + doubt))
            for name, (values, doubt) in pairs.items()
            if doubt.max(initial=0) > LAG_SECONDS
        },
        Counter(requests["error"].drop_null().to_pylist()),
        seconds,
        stall,
        at,
        float(np.fmin.reduce(done["ttft"][fresh] / computed[fresh], initial=np.inf)),
    )


def _rounded_off(cached: Floats, reusable: Floats) -> float:
    """Reusable tokens that no cache would give: it keeps whole blocks, and recomputes the last."""
    if not len(hits := cached[cached > 0].astype(np.int64)):
        return 0.0
    missed = reusable - cached
    block = math.gcd(int(np.gcd.reduce(hits)), _LARGEST_BLOCK)
    return float(missed[(missed > 0) & (missed <= block)].sum())


def _any_of(starts: Floats, lengths: Floats) -> float:
    """The time for which at least one of these stretches lasted."""
    order = np.argsort(starts, kind="stable")
    ends = np.maximum.accumulate((starts + lengths)[order])
    return float((ends - np.maximum(starts[order], np.append(-np.inf, ends)[:-1])).sum())


def _gaps(requests: pa.Table, ok: np.ndarray, lag: Floats) -> tuple[Floats, Floats]:
    lists = requests["gaps"].combine_chunks()
    counts, gaps = np.diff(lists.offsets.to_numpy()), lists.flatten().to_numpy(zero_copy_only=False)
    kept, failed = np.repeat(ok, counts), np.full(len(ok) - int(ok.sum()), np.inf)
    doubts = np.repeat(lag, counts)[kept]
    return np.concatenate([gaps[kept], failed]), np.concatenate([doubts, np.zeros_like(failed)])


def merge(loads: Sequence[Load]) -> Load:
    """So that a percentile is never an average of percentiles."""
    if len(loads) == 1:
        return loads[0]
    errors: Counter[str] = Counter()
    for load in loads:
        errors.update(load.errors)

    def bound(name: str, side: int) -> Distribution:
        return distribution.merge(
            it.doubted[name][side] if name in it.doubted else it.timings[name] for it in loads
        )

    return Load(
        {name: sum(it.totals[name] for it in loads) for name in loads[0].totals},
        {name: distribution.merge(it.timings[name] for it in loads) for name in loads[0].timings},
        {
            name: (bound(name, 0), bound(name, 1))
            for name in {n for it in loads for n in it.doubted}
        },
        Counter(dict(errors.most_common(_MOST_ERRORS))),
        sum(it.seconds for it in loads),
        max(it.stall for it in loads),
        sum(it.at for it in loads) / len(loads),
        min(it.pace for it in loads),
        {
            name: sum((it.read[name] for it in loads if name in it.read), Reading())
            for name in {n for it in loads for n in it.read}
        },
        loads[0].rates,
    )


def pool(samples: Sequence[Sample]) -> Sample:
    if loads := [sample for sample in samples if isinstance(sample, Load)]:
        return merge(loads)
    tallies = [sample.values for sample in samples if isinstance(sample, Tally)]
    names = [name for name in tallies[0] if all(name in it for it in tallies)]
    return Tally({name: sum(it[name] for it in tallies) / len(tallies) for name in names})


def summary(sample: Sample, extra: Sequence[Metric] = ()) -> dict[str, float]:
    """The usual metrics and any others asked for, less those with no finite value."""
    if isinstance(sample, Tally):
        values = sample.values
    else:
        values = {metric.name: value(metric, sample) for metric in [*LOAD.usual, *extra]}
        if values["answer_ttft.mean"] == values["ttft.mean"]:  # The model does not reason.
            asked = {metric.name for metric in extra}
            values = {key: it for key, it in values.items() if key in asked or "answer" not in key}
    return {name: found for name, found in values.items() if math.isfinite(found)}


def value(metric: Metric, sample: Sample) -> float:
    if isinstance(sample, Tally):
        return sample.values.get(metric.name, math.nan)
    if metric.timing:
        return statistic(metric, sample.timings[metric.timing])
    totals, seconds = sample.totals, sample.seconds
    if metric in COST:
        return costing.value(metric.name, totals, seconds, sample.read, sample.rates)
    sent = totals["ok"] + totals["failed"]
    top, bottom = {
        "throughput": (totals["output_tokens"], seconds),
        "request_rate": (totals["ok"], seconds),
        "goodput": (totals["good"], seconds),
        "slo_rate": (totals["good"], sent),
        "stall.max": (sample.stall, 1),
        "hit_rate": (totals["cached_tokens"], totals["input_tokens"]),
        "requests.ok": (totals["ok"], 1),
        "requests.failed": (totals["failed"], 1),
        "requests.retried": (totals["retried"], 1),
        "error_rate": (totals["failed"], sent),
    }.get(metric.name, (math.nan, 1))
    return top / bottom if bottom else math.nan


def statistic(metric: Metric, timings: Distribution) -> float:
    if not timings.count or math.isnan(timings.largest):
        return math.nan
    if metric.quantile is not None:
        return timings.quantile(metric.quantile)
    return timings.largest if metric.name.endswith(".max") else timings.total / timings.count
