"""From raw records to a metric. Unknown is NaN, and a failed request takes for ever."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from seatrial import metrics
from seatrial.evidence.requests import Floats, column, succeeded
from seatrial.metrics import Metric


@dataclass(frozen=True)
class Load:
    requests: pa.Table
    seconds: float
    at: float = 0.0
    """Its middle, on the trial's clock."""


@dataclass(frozen=True)
class Tally:
    """Values that need no arithmetic: an inventory, a probe's result, a count of faults."""

    values: dict[str, float]
    texts: dict[str, list[str]] = field(default_factory=dict)
    """One entry for each device. A name is left out if any device's is unknown."""


Sample = Load | Tally


def pool(samples: Sequence[Sample]) -> Sample:
    """Requests are merged, so that a percentile is never an average of percentiles."""
    if loads := [sample for sample in samples if isinstance(sample, Load)]:
        return Load(
            pa.concat_tables(load.requests for load in loads),
            sum(load.seconds for load in loads),
            sum(load.at for load in loads) / len(loads),
        )
    tallies = [sample.values for sample in samples if isinstance(sample, Tally)]
    return Tally({name: sum(it[name] for it in tallies) / len(tallies) for name in tallies[0]})


def summary(sample: Sample, extra: Sequence[Metric] = ()) -> dict[str, float]:
    """The usual metrics and any others asked for, less those with no finite value."""
    if isinstance(sample, Tally):
        return sample.values
    values = {metric.name: value(metric, sample) for metric in [*metrics.LOAD.usual, *extra]}
    return {name: found for name, found in values.items() if math.isfinite(found)}


def value(metric: Metric, sample: Sample) -> float:
    if isinstance(sample, Tally):
        return sample.values.get(metric.name, math.nan)
    if metric.timing:
        return statistic(metric, timings(metric.timing, sample.requests))
    ok = succeeded(sample.requests)
    done = int(ok.sum())

    def total(name: str) -> float:
        return float(column(sample.requests, name)[ok].sum())

    match metric.name:
        case "throughput":
            return _ratio(total("output_tokens"), sample.seconds)
        case "request_rate":
            return _ratio(done, sample.seconds)
        case "hit_rate":
            return _ratio(total("cached_tokens"), total("input_tokens"))
        case "requests.ok":
            return done
        case "requests.failed":
            return len(ok) - done
        case "error_rate":
            return _ratio(len(ok) - done, len(ok))
    raise KeyError(metric.name)


def timings(timing: str, requests: pa.Table) -> Floats:
    ok = succeeded(requests)
    if timing == "itl":
        gaps = requests["gaps"].filter(ok).combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return np.concatenate([gaps, np.full(len(ok) - int(ok.sum()), np.inf)])
    if timing == "tpot":
        steps = column(requests, "output_tokens") - 1
        decoding = column(requests, "latency") - column(requests, "ttft")
        values = decoding / np.where(steps > 0, steps, np.nan)
    else:
        values = column(requests, timing)
    return np.where(ok, values, np.inf)


def timing_doubts(timing: str, requests: pa.Table) -> Floats:
    """For each of `timings`, the most by which the client's lag could have moved it."""
    ok = succeeded(requests)
    doubts = column(requests, "ttft_lag" if timing == "ttft" else "read_lag")
    if timing == "itl":
        counts = requests["gaps"].combine_chunks().value_lengths().to_numpy()
        return np.concatenate([np.repeat(doubts[ok], counts[ok]), doubts[~ok]])
    if timing == "tpot":
        return doubts / np.fmax(column(requests, "output_tokens") - 1, 1)
    return doubts


def statistic(metric: Metric, values: Floats) -> float:
    if not len(values) or np.isnan(values).any():
        return math.nan
    if metric.quantile is None:
        return float(values.max() if metric.name.endswith(".max") else values.mean())
    # NumPy's linear method, written out because it makes NaN of an infinite neighbour.
    rank = metric.quantile * (len(values) - 1)
    ranks = [math.floor(rank), math.ceil(rank)]
    below, above = np.partition(values, ranks)[ranks].tolist()
    return float(above if math.isinf(above) else below + (above - below) * (rank - ranks[0]))


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan
