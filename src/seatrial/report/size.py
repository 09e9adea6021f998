"""The answer of `seatrial size`, for a terminal."""

import math
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from seatrial.judge.sizing import Answer
from seatrial.judge.sizing.restore import LONGEST
from seatrial.metrics.size import LENGTHS, SIZE
from seatrial.units import Unit, show

_COLUMNS = {
    "tier.hit_rate": "Hit rate",
    "tier.capacity": "Size",
    "tier.tokens": "Tokens",
    "tier.read_bandwidth": "Peak read",
    "tier.write_bandwidth": "Peak write",
    "tier.bytes_written_per_day": "Written a day",
    "tier.drive_writes_per_day": "DWPD",
}


def _shown(metrics: dict[str, float]) -> dict[str, str]:
    return {name: show(it, SIZE[name].unit) for name, it in metrics.items()}


def render(answer: Answer) -> Group:
    shown, parts = _shown(answer.metrics), list[RenderableType]()
    sections = {"Model": _model, "Trace": _trace, "Tier": _tier, "Restore": _restore}
    for heading, section in sections.items():
        if lines := list(section(answer, shown)):
            grid = Table.grid()
            grid.add_column(width=9, style="bold cyan")
            grid.add_row(heading, Text(lines[0], "bold"))
            for line in lines[1:]:
                grid.add_row("", Text(line))
            table = section is _tier and answer.tiers
            parts += [grid, Padding(_table(answer), (0, 0, 0, 8), expand=False) if table else ""]
    return Group(*parts, *(Text(f"Note: {note}", "dim") for note in answer.notes))


def _model(answer: Answer, shown: dict[str, str]) -> Iterator[str]:
    metrics, layout = answer.metrics, answer.layout
    if "kv.bytes_per_token" not in metrics:
        return
    parts = []
    if size := metrics["kv.bytes_per_token"]:
        parts.append(f"{size:,} bytes of KV a token")
    if size := metrics.get("kv.window.bytes_per_token", 0):
        parts.append(f"{size:,} bytes for each of the last {shown['kv.window.tokens']} tokens")
    if "kv.state_bytes" in metrics:
        parts.append(f"{shown['kv.state_bytes']} of state a conversation")
    yield ", plus ".join(parts)
    if layout:
        kinds = " and ".join(f"{n} {it}" for it, n in layout.layers.items())
        counts = " and ".join(dict.fromkeys(str(it.count) for it in layout.heads.values()))
        heads = "latent KV" if layout.latent else f"{counts} KV heads"
        indexer = ", with an indexer" * bool(layout.index_bytes)
        yield f"{kinds} attention layers, {heads}{indexer}, {answer.asked.kv_dtype or layout.dtype}"
    if each := metrics.get("kv.bytes_per_token.rank"):
        yield f"{each:,} bytes a token on each of {answer.asked.tensor_parallel} ranks"


def _trace(answer: Answer, shown: dict[str, str]) -> Iterator[str]:
    if "trace.requests" not in shown:
        return
    span = f" in {shown['trace.duration']}" if answer.metrics.get("trace.duration") else ""
    reuse = "no prefix information"
    if "trace.hit_rate" in shown:
        reuse = f"{shown['trace.hit_rate']} of input tokens reusable"
    plural = "s" * (answer.metrics["trace.requests"] > 1)
    yield f"{shown['trace.requests']} request{plural}{span}, with {reuse}"
    for side in ("input", "output"):
        lengths = (f"{name} {shown[f'trace.{side}_tokens.{name}']}" for name in LENGTHS)
        yield f"{side.title()} tokens: {', '.join(lengths)}"
    window = shown.get("trace.peak_window")
    if "trace.request_rate" in shown:
        peak = shown["trace.request_rate.peak"]
        yield f"{shown['trace.request_rate']}, and {peak} in the busiest {window}"
    elif "trace.duration" in shown:
        yield f"Too short for rates and bandwidths, which need {window} (--peak-window)"
    else:
        yield "Without times, there are no rates or bandwidths"


def _tier(answer: Answer, shown: dict[str, str]) -> Iterator[str]:
    asked = answer.asked
    if "tier.hit_rate" in shown:
        size = shown.get("tier.capacity", f"A cache of {shown['tier.tokens']} tokens")
        line = f"{size} gives a hit rate of {shown['tier.hit_rate']}"
        if "tier.read_bandwidth" in shown:
            read, write = shown["tier.read_bandwidth"], shown["tier.write_bandwidth"]
            line += f". At peak it must read {read} and write {write}"
        yield line
        if not (asked.hit_rate or asked.capacity):
            yield "That is nine tenths of the reuse. Choose another with --hit-rate or --capacity"
        if "ram.hit_rate" in shown:
            ram = show(asked.ram, Unit.BYTES)
            enough = answer.metrics["ram.hit_rate"] >= answer.metrics["tier.hit_rate"]
            so = "so a tier this small adds nothing" if enough else "and its reads are left out"
            yield f"{ram} of RAM alone gives {shown['ram.hit_rate']}, {so}"
    elif answer.tiers:
        target = show(asked.hit_rate, Unit.FRACTION)
        most = (
            math.floor(answer.metrics["trace.hit_rate"] * 1e4) / 100
        )  # One that can be asked for.
        yield f"No cache reaches {target}: this trace allows {most:g}% at most"
    elif "trace.hit_rate" in shown:
        yield "No cache would help: no request repeats a prefix"
    elif "tier.write_bandwidth" in shown:
        peak, day = shown["tier.write_bandwidth"], shown["tier.bytes_written_per_day"]
        yield f"Saving every prompt would write {peak} at peak, and {day} a day"


def _table(answer: Answer) -> Table:
    names = [name for name in _COLUMNS if name in answer.tiers[-1]]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in names:
        table.add_column(_COLUMNS[name], justify="right", overflow="fold")
    for row in answer.tiers:
        chosen, shown = row["tier.tokens"] == answer.metrics.get("tier.tokens"), _shown(row)
        table.add_row(*(shown.get(name, "") for name in names), style="bold" if chosen else None)
    return table


def _restore(answer: Answer, shown: dict[str, str]) -> Iterator[str]:
    asked, metrics = answer.asked, answer.metrics
    if "restore.bytes" in shown:
        count, tokens = asked.conversations or 1, asked.input_tokens
        length = f"{tokens:,}" if tokens else shown["trace.input_tokens.mean"]
        what = f"{count:,} conversation{'s' * (count > 1)} of {length} tokens"
        if "restore.time" in shown:
            rate = show(asked.bandwidth, Unit.BANDWIDTH)
            yield f"{shown['restore.time']} for {what}: {shown['restore.bytes']} at {rate}"
        else:
            yield f"{shown['restore.bytes']} for {what}. Give --bandwidth for the time"
    if "recompute.time" in shown:
        line = f"Recompute takes {shown['recompute.time']}"
        if "restore.time" in shown:
            ratio = metrics["recompute.time"] / metrics["restore.time"]
            faster = "a restore" if ratio >= 1 else "recompute"
            line += f", so {faster} is {show(max(ratio, 1 / ratio), Unit.COUNT)}× as fast"
        yield line
    if "break_even.bandwidth" in shown:
        yield f"Storage must read {shown['break_even.bandwidth']} to break even with recompute"
    if metrics.get("break_even.tokens"):
        yield f"At this bandwidth, recompute is faster below {shown['break_even.tokens']} tokens"
    elif "break_even.tokens" in metrics:
        yield "At this bandwidth, a restore is faster at every length"
    elif asked.bandwidth and (asked.prefill_rate or asked.tflops) and "kv.bytes_per_token" in shown:
        yield f"At this bandwidth, recompute is faster even at {LONGEST:,} tokens"
