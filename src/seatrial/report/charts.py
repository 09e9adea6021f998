"""The report's charts, as SVG images that can be embedded."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from seatrial.evidence.requests import Floats
from seatrial.evidence.verdict import Result
from seatrial.judge.distribution import Distribution
from seatrial.metrics.telemetry import signal
from seatrial.phrase import Phrase, term
from seatrial.report.timeline import PANELS, Timeline
from seatrial.units import Unit, show

_INK, _SOFT, _FAIL = "#1b2430", "#55606f", "#b3261e"
_ARMS = ["#8792a2", "#0b63b5", "#d9822b", "#1a9c8a", "#8a5fc0"]
_SIGNALS = ["#1a7f74", "#d9822b", "#8a5fc0", "#55606f"]
# Only the first is measured with. The rest are for the reader's browser to find Chinese in.
_FONTS = ["DejaVu Sans", "Arial", "PingFang SC", "Microsoft YaHei", "Noto Sans CJK SC"]
_MOST_POINTS, _LONGEST_NAME = 400, 24
_P = ParamSpec("_P")
Say = Callable[[object], str]


def _chart(
    width: float, height: float
) -> Callable[[Callable[Concatenate[Axes, Say, _P], None]], Callable[Concatenate[Say, _P], str]]:
    """Makes a function that draws on axes into one that returns a data URL."""

    def decorate(
        draw: Callable[Concatenate[Axes, Say, _P], None],
    ) -> Callable[Concatenate[Say, _P], str]:
        def render(say: Say, /, *args: _P.args, **kwargs: _P.kwargs) -> str:
            with matplotlib.rc_context(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
                _style()
                figure, image = Figure((width, height)), io.BytesIO()
                draw(figure.subplots(), say, *args, **kwargs)
                _margins(figure)
                figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
            return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

        return render

    return decorate


def _margins(figure: Figure) -> None:
    """In inches. A layout engine takes as long as the drawing, and cannot measure Chinese."""
    width, height = figure.get_size_inches()
    left = 0.72 if width < 5 else 0.95
    figure.subplots_adjust(left / width, 0.4 / height, 1 - 0.2 / width, 1 - 0.36 / height)


def _style() -> None:
    matplotlib.rcdefaults()
    matplotlib.rc("svg", fonttype="none", hashsalt="seatrial")
    matplotlib.rc("text", parse_math=False, color=_INK)
    matplotlib.rc("font", size=8, **{"sans-serif": _FONTS})
    matplotlib.rc("axes", edgecolor="#c5ccd6", labelcolor=_SOFT, grid=True, axisbelow=True)
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("grid", color="#edf0f4")
    matplotlib.rc("lines", linewidth=1.2, markersize=4)
    matplotlib.rc("xtick", color="#c5ccd6", labelcolor=_SOFT)
    matplotlib.rc("ytick", color="#c5ccd6", labelcolor=_SOFT)
    matplotlib.rc("legend", frameon=False, borderaxespad=0, borderpad=0, handlelength=1.4)
    matplotlib.rc("legend", columnspacing=1, handletextpad=0.5, labelspacing=0.2)


def _in_units(axis: Axis, unit: Unit, ticks: int = 4) -> None:
    def label(value: float, _: object) -> str:
        return show(round(value, 12), unit) if round(value, 12) else "0"

    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=unit is Unit.COUNT))
    axis.set_major_formatter(FuncFormatter(label))


def _clock(axes: Axes, seconds: float, most: int = 8) -> None:
    """Ticks on whole minutes or hours."""
    scale = 3600 if seconds > 4 * 3600 else 60 if seconds > 480 else 1
    locator = MaxNLocator(most, steps=[1, 2, 3, 6, 10])
    ticks = [it * scale for it in locator.tick_values(0, seconds / scale)]
    axes.set_xticks(ticks, [show(it, Unit.SECONDS) if it else "0" for it in ticks])
    axes.set_xlim(0, seconds)


def _beyond(most: float) -> float:
    """Where every request failed, there is nothing to draw."""
    return 1.12 * most if 0 < most < np.inf else 1


def _from_zero(axes: Axes, unit: Unit, ticks: int = 5) -> None:
    axes.set_ylim(0, _beyond(axes.dataLim.y1))
    _in_units(axes.yaxis, unit, ticks)
    if unit is Unit.TOKEN_RATE:  # Too long to repeat at every tick.
        axes.set_ylabel(str(unit))
        _in_units(axes.yaxis, Unit.COUNT, ticks)


def _legend(axes: Axes, say: Say, names: Sequence[str], columns: int = 2) -> None:
    """The first lines take the names, which are set last since Matplotlib hides some."""
    blanks = ["name"] * len(names)
    # Two long names do not fit side by side, and four need all the width.
    long, left = max(map(len, names), default=0) > 14, -0.3 * (len(names) > columns)
    columns = 1 if long and len(names) == columns == 2 else columns
    legend = axes.legend(axes.lines[: len(names)], blanks, loc="lower left", ncols=columns)
    legend.set_bbox_to_anchor((left, 1.03))
    for text, name in zip(legend.get_texts(), names, strict=True):
        said = " ".join(say(name).split())
        half = _LONGEST_NAME // 2  # Names that are paths differ at the end.
        text.set_text(said if len(said) <= _LONGEST_NAME else f"{said[:half]}…{said[-half:]}")


@_chart(3.1, 2.1)
def each_run(axes: Axes, say: Say, result: Result) -> None:
    for runs, colour in zip([result.baseline_runs, result.runs], _ARMS, strict=False):
        axes.plot(range(1, len(runs) + 1), np.array(runs, float), "o-", color=colour)
    axes.set_xlabel(say(Phrase("Pair")))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _from_zero(axes, result.unit)
    _legend(axes, say, [result.baseline or "", result.arm or ""])


@_chart(3.1, 2.1)
def distribution(axes: Axes, say: Say, timings: Mapping[str, Distribution]) -> None:
    """Failed requests never arrive, so their arm's line stops short of 100%."""
    shares = np.linspace(0, 1, _MOST_POINTS)
    for found, colour in zip(timings.values(), _ARMS[len(timings) == 1 :], strict=False):
        weights = np.ones(len(found.values)) if found.weights is None else found.weights
        order = np.argsort(found.values)
        ranks = np.searchsorted(weights[order].cumsum(), shares * found.count)
        axes.plot(found.values[order][ranks], shares, color=colour)
    axes.set(ylabel=say(Phrase("share of requests")), ylim=(0, 1.02))
    axes.set_xlim(0, _beyond(axes.dataLim.x1))
    _in_units(axes.xaxis, Unit.SECONDS)
    _in_units(axes.yaxis, Unit.FRACTION, 5)
    _legend(axes, say, list(timings))


@_chart(3.1, 2.1)
def cold_and_warm(
    axes: Axes, say: Say, levels: Sequence[str], medians: Mapping[str, tuple[Floats, Floats]]
) -> None:
    names, places = [], np.arange(len(levels))
    for (arm, (cold, warm)), colour in zip(medians.items(), _ARMS, strict=False):
        axes.plot(places, cold, "o-", color=colour)
        axes.plot(places, warm, "s--", color=colour, markerfacecolor="none", markersize=6)
        names += [Phrase("cold: {arm}", arm=arm), Phrase("warm: {arm}", arm=arm)]
    axes.set(xticks=places, xticklabels=levels, xlim=(-0.5, len(levels) - 0.5))
    _from_zero(axes, Unit.SECONDS)
    _legend(axes, say, names)


@_chart(3.1, 2.1)
def load_curve(axes: Axes, say: Say, levels: Sequence[str], curves: Mapping[str, Floats]) -> None:
    """A curve has a throughput and a median time to first token for each level."""
    for points, colour in zip(curves.values(), _ARMS, strict=False):
        axes.plot(*points.T, "o-", color=colour)
        for level, point in zip(levels, points, strict=True):
            axes.annotate(
                level, tuple(point), (-2, 3), textcoords="offset points", ha="right", color=colour
            )
    axes.set(xlabel=say(term("output tokens a second")), ylabel="ttft.p50")
    axes.set_xlim(left=0)
    _from_zero(axes, Unit.SECONDS)
    _legend(axes, say, list(curves))


@_chart(3.1, 1.9)
def over_time(axes: Axes, say: Say, times: Floats, values: Floats, unit: Unit) -> None:
    shown = np.where(np.isfinite(values), values, np.nan)
    axes.plot(times, shown, "o-", color=_ARMS[1], markersize=2.5)
    axes.set_xlabel(say(Phrase("time into the soak")))
    _clock(axes, max(times.max() * 1.03, 1e-3), 4)
    _from_zero(axes, unit)


@_chart(9.5, 2.3)
def timeline(top: Axes, say: Say, found: Timeline, arms: Sequence[str]) -> None:
    panels = {
        title: lines
        for title, names in PANELS.items()
        if (lines := {name: it for name in names if (it := found.fleet(name)) is not None})
    }
    figure = top.figure
    assert isinstance(figure, Figure)
    figure.set_figheight(2.3 + 1.05 * len(panels))
    grid = figure.add_gridspec(1 + len(panels), height_ratios=[2.2] + [1] * len(panels), hspace=0.4)
    top.set_subplotspec(grid[0])
    _requests(top, say, found, arms)
    for row, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(grid[row], ylabel=say(title))
        for values, colour in zip(lines.values(), _SIGNALS, strict=False):
            axes.plot(found.times, values, color=colour, linewidth=1, drawstyle="steps-mid")
        _from_zero(axes, signal(next(iter(lines))).unit, 3)
        _legend(axes, say, list(lines), 4)
    for axes in figure.axes:
        _clock(axes, found.seconds)
        axes.tick_params(labelbottom=axes is figure.axes[-1])
        axes.yaxis.set_label_coords(-0.085, 0.5)


def _requests(axes: Axes, say: Say, found: Timeline, arms: Sequence[str]) -> None:
    requests = found.requests()
    names = list(requests.dots)
    for arm, dots in requests.dots.items():
        colour = _ARMS[arms.index(arm) % len(_ARMS)] if arm in arms else "#e6cfa8"
        axes.plot(*dots.T, "o", color=colour, markersize=3, markeredgewidth=0)
    if requests.slowest is not None:
        axes.plot(found.times, requests.slowest, "_", color=_INK, markersize=2.5)
        names.append(Phrase("slowest (dots: a sample)"))
    if len(requests.failures):
        top = np.full(len(requests.failures), 0.96)
        axes.plot(requests.failures, top, "x", color=_FAIL, transform=axes.get_xaxis_transform())
        names.append(Phrase("failed requests"))
    axes.set_ylabel("ttft")
    _from_zero(axes, Unit.SECONDS)
    _legend(axes, say, names, 8)
