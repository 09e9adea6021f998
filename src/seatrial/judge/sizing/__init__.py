"""Answers what can be answered before buying, from a model's footprint and a trace."""

from dataclasses import dataclass, field

from seatrial.evidence.trace import TraceArrays
from seatrial.geometry import Footprint, Geometry, Layout
from seatrial.judge.sizing import restore, tiers
from seatrial.plan.sizing import Sizing

_USUAL = 0.9  # Of the hits that an unlimited cache gives.
_SHARES = [0.5, 0.75, _USUAL, 0.99, 1]


@dataclass
class Answer:
    asked: Sizing
    layout: Layout | None
    metrics: dict[str, float] = field(default_factory=dict)
    tiers: list[dict[str, float]] = field(default_factory=list)
    """Sizes to choose from, smallest first."""
    curve: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def answer(
    asked: Sizing, layout: Layout | None, geometry: Geometry | None, trace: TraceArrays | None
) -> Answer:
    found, footprint = Answer(asked, layout), None
    if layout:
        footprint = _model(found, layout)
    elif asked.kv_bytes_per_token:
        footprint = Footprint(asked.kv_bytes_per_token)
        found.metrics["kv.bytes_per_token"] = footprint.per_token
    if trace:
        _trace(found, trace, footprint)
    tokens = asked.input_tokens or round(found.metrics.get("trace.input_tokens.mean", 0))
    if footprint and (asked.input_tokens or asked.conversations or asked.bandwidth) and tokens:
        found.metrics |= restore.times(asked, footprint, geometry, tokens)
    if footprint:
        found.metrics |= restore.break_even(asked, footprint, geometry, tokens)
    found.notes += _unanswered(found, bool(footprint), bool(trace), bool(tokens))
    return found


def _model(found: Answer, layout: Layout) -> Footprint:
    asked, ranks = found.asked, found.asked.tensor_parallel
    held = layout.footprint(asked.kv_dtype, ranks)
    once = layout.footprint(asked.kv_dtype)
    stored = once if asked.one_copy else held
    found.metrics["kv.bytes_per_token"] = stored.per_token
    if ranks > 1:
        found.metrics["kv.bytes_per_token.rank"] = held.per_token // ranks
    if stored.window:
        found.metrics["kv.window.bytes_per_token"] = stored.per_window_token
        found.metrics["kv.window.tokens"] = stored.window
    if stored.state:
        found.metrics["kv.state_bytes"] = stored.state
    if stored.window or stored.state:
        found.notes.append(
            "A restore is taken to read only what the next token needs. A connector that treats "
            "all layers alike reads more."
        )
    if stored != once:
        found.notes.append(
            f"Several of the {ranks} ranks hold the same KV, and each copy is counted. If your "
            f"connector stores one ({once.per_token:,} bytes a token), give --one-copy."
        )
    if layout.quantised_kv and not asked.kv_dtype:
        found.notes.append("This checkpoint names a KV quantisation. If FP8, give --kv-dtype fp8.")
    return stored


def _trace(found: Answer, trace: TraceArrays, footprint: Footprint | None) -> None:
    asked, traffic = found.asked, tiers.Traffic(found.asked, trace, footprint)
    found.metrics |= traffic.summary()
    if found.metrics.get("trace.peak_window", 0) > 1.01 * asked.peak_window:
        found.notes.append("The trace's clock is coarse, so peaks are over whole steps of it.")
    if not (curve := traffic.curve):
        found.metrics |= traffic.saving_everything()
        return
    found.metrics["trace.hit_rate"] = most = curve.hit_rate()
    if bare := int((trace.block_counts == 0).sum()):
        found.notes.append(f"Requests with no block hashes ({bare:,}) count as misses.")
    if footprint and footprint.state:
        found.notes.append(f"State is saved, and hits end, every {curve.block_tokens} tokens.")
    if asked.capacity and footprint:
        chosen: int | None = traffic.blocks_in(asked.capacity)
    else:
        chosen = curve.blocks_for(asked.hit_rate or _USUAL * most) or None
    sizes = {curve.blocks_for(share * most) or None for share in _SHARES} | {chosen}
    rows = {size: traffic.tier(size) for size in sorted(it for it in sizes if it is not None)}
    found.tiers, found.curve = list(rows.values()), traffic.points()
    if chosen is not None:
        found.metrics |= rows[chosen]
    if asked.ram and footprint:
        found.metrics["ram.hit_rate"] = curve.hit_rate(traffic.blocks_in(asked.ram))
    if most:
        found.notes.append(
            "The cache starts empty, and sees no reuse further apart than the trace is long. "
            "A longer trace may call for a larger tier."
        )


def _unanswered(found: Answer, model: bool, trace: bool, tokens: bool) -> list[str]:
    """No option is passed over in silence."""
    given, metrics = found.asked.model_fields_set, found.metrics
    sized, restores = {"capacity", "ram"}, {"conversations", "bandwidth"}
    compute = {"prefill_rate", "tflops"}
    needs = {
        "--model": (
            model,
            {"kv_dtype", "tensor_parallel", "input_tokens"} | sized | restores | compute,
        ),
        "--trace": (trace, {"peak_window", "tokenizer"}),
        "--trace with block hashes": ("trace.hit_rate" in metrics, {"hit_rate"} | sized),
        "--input-tokens": (tokens, restores | {"tflops"}),
        "--tensor-parallel": ("tensor_parallel" in given, {"one_copy"}),
        "a model with recurrent state": ("kv.state_bytes" in metrics, {"state_every"}),
        "--bandwidth": ("bandwidth" in given, {"latency"}),
    }
    return [
        f"--{min(given & users).replace('_', '-')} needs {need}."
        for need, (there, users) in needs.items()
        if given & users and not there
    ]
