"""The hit rate against the cache's size, as an image."""

from pathlib import Path

from matplotlib.figure import Figure

from seatrial.judge.sizing import Answer
from seatrial.metrics.size import SIZE
from seatrial.units import Unit, show

_LINE, _QUIET = "#0b63b5", "#8792a2"


def save(answer: Answer, path: Path) -> None:
    metrics, most = answer.metrics, answer.metrics["trace.hit_rate"]
    name = "tier.capacity" if "tier.capacity" in answer.curve[0] else "tier.tokens"
    unit = SIZE[name].unit
    chosen = [metrics] if metrics.get(name) else []
    points = {it[name]: it["tier.hit_rate"] for it in [*answer.curve, *chosen]}
    sizes = sorted(points | {2 * max(points): most})
    figure = Figure((7.6, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.semilogx(sizes, [points.get(size, most) for size in sizes], color=_LINE)
    axes.axhline(most, color=_QUIET, linestyle="--", linewidth=1)
    ceiling = f"unlimited cache: {show(most, Unit.FRACTION)}"
    axes.text(0.01, most * 1.02, ceiling, color=_QUIET, transform=axes.get_yaxis_transform())
    for each in chosen:
        size, rate = each[name], each["tier.hit_rate"]
        axes.plot(size, rate, "o", color=_LINE)
        label = f"{show(size, unit)}: {show(rate, Unit.FRACTION)}"
        axes.annotate(label, (size, rate), (-8, 2), textcoords="offset points", ha="right")
    axes.set(ylabel="prefix hit rate", ylim=(0, most * 1.12))
    axes.set_xlabel("cache size" if unit is Unit.BYTES else "cache size in tokens")
    axes.xaxis.set_major_formatter(lambda value, _: show(value, unit))
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(lambda value, _: show(round(value, 12), Unit.FRACTION))
    axes.grid(color="#edf0f4")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
