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
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from seatrial.evidence.requests import Floats
from seatrial.evidence.verdict import Estimate, Result
from seatrial.judge.distribution import Distribution
from seatrial.units import Unit, show

_BASELINE, _CANDIDATE, _INK, _GOOD = "#8792a2", "#0b63b5", "#1b2430", "#dff2e5"
_MOST_POINTS = 400
_P = ParamSpec("_P")


def _chart(
    width: float, height: float
) -> Callable[[Callable[Concatenate[Axes, _P], None]], Callable[_P, str]]:
    """Makes a function that draws on axes into one that returns a data URL."""

    def decorate(draw: Callable[Concatenate[Axes, _P], None]) -> Callable[_P, str]:
        def render(*args: _P.args, **kwargs: _P.kwargs) -> str:
            with matplotlib.rc_context(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")  # The browser supplies the fonts.
                _style()
                figure, image = Figure((width, height), layout="constrained"), io.BytesIO()
                draw(figure.subplots(), *args, **kwargs)
                figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
            return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

        return render

    return decorate


def _style() -> None:
    matplotlib.rcdefaults()
    matplotlib.rc("svg", fonttype="none", hashsalt="seatrial")
    matplotlib.rc("text", parse_math=False, color=_INK)
    matplotlib.rc("font", size=8.5)
    matplotlib.rc("axes", edgecolor="#c5ccd6", labelcolor="#55606f", grid=True, axisbelow=True)
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("grid", color="#edf0f4")
    matplotlib.rc("xtick", color="#c5ccd6", labelcolor="#55606f")
    matplotlib.rc("ytick", color="#c5ccd6", labelcolor="#55606f")
    matplotlib.rc("legend", frameon=False, borderaxespad=0)


def _in_units(axis: Axis, unit: Unit) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(round(value, 12), unit)))
    axis.set_minor_formatter(NullFormatter())


def _legend(axes: Axes, names: Sequence[str]) -> None:
    axes.legend(axes.lines, names, loc="lower left", bbox_to_anchor=(0, 1.02), ncols=len(names))


@_chart(7.6, 0.95)
def against_limit(axes: Axes, change: Estimate, lower_is_better: bool) -> None:
    low = change.value if change.low is None else change.low
    high = change.value if change.high is None else change.high
    marks = [0, change.limit, low, high]
    margin = 0.12 * (max(marks) - min(marks)) or 0.01
    left, right = min(marks) - margin, max(marks) + margin
    axes.axvspan(left if lower_is_better else right, change.limit, color=_GOOD, linewidth=0)
    axes.axvline(0, color=_BASELINE, linewidth=1)
    axes.axvline(change.limit, color=_INK, linewidth=1, linestyle="--")
    axes.plot([low, high], [0, 0], color=_CANDIDATE, linewidth=2, marker="|", markersize=11)
    axes.plot([change.value], [0], "o", color=_CANDIDATE, markersize=5)
    names = {0.0: "no change", change.limit: f"limit {show(change.limit, change.unit)}"}
    if 0 < abs(change.limit) < margin * 1.2:
        del names[0.0]
    for place, name in names.items():
        axes.text(place, 1.08, name, ha="center", transform=axes.get_xaxis_transform())
    axes.set(xlim=(left, right), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    _in_units(axes.xaxis, change.unit)


@_chart(3.7, 2.3)
def each_run(axes: Axes, result: Result) -> None:
    for runs, colour in [(result.baseline_runs, _BASELINE), (result.runs, _CANDIDATE)]:
        axes.plot(range(1, len(runs) + 1), np.array(runs, float), "o-", color=colour, linewidth=1)
    axes.set(xlabel="pair", ylim=(0, axes.dataLim.ymax * 1.1 if axes.dataLim.ymax > 0 else 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _in_units(axes.yaxis, result.unit)
    _legend(axes, [result.baseline or "", result.arm or ""])


@_chart(3.7, 2.3)
def distribution(axes: Axes, timings: Mapping[str, Distribution]) -> None:
    """Failed requests never arrive, so their arm's line stops short of 100%."""
    shares = np.linspace(0, 1, _MOST_POINTS)
    for found, colour in zip(timings.values(), [_BASELINE, _CANDIDATE], strict=True):
        weights = np.ones(len(found.values)) if found.weights is None else found.weights
        order = np.argsort(found.values)
        ranks = np.searchsorted(weights[order].cumsum(), shares * found.count)
        axes.plot(found.values[order][ranks], shares, color=colour)
    axes.set(xlabel="time to first token", ylabel="share of requests", ylim=(0, 1.02))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    _in_units(axes.xaxis, Unit.SECONDS)
    _in_units(axes.yaxis, Unit.FRACTION)
    _legend(axes, list(timings))


@_chart(3.7, 2.0)
def over_time(axes: Axes, times: Floats, values: Floats, unit: Unit) -> None:
    shown = np.where(np.isfinite(values), values, np.nan)
    axes.plot(times, shown, "o-", color=_CANDIDATE, linewidth=1, markersize=3)
    axes.set(xlabel="time into the soak", ylim=(0, np.nanmax([*shown, 1e-3]) * 1.2))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda at, _: show(at, Unit.SECONDS) if at else "0")
    )
    _in_units(axes.yaxis, unit)
