"""Draws a panel with Matplotlib. An artist's `gid` is its name in the legend."""

import textwrap
from collections.abc import Collection, Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from curricle_dashboards.figures.chart import Panel, Series
from curricle_dashboards.tables.formats import printable

MAX_MARKERS = 20
"""A longer line has only a few."""


def draw(panel: Panel, axes: Axes) -> None:
    """Draws all that is in a panel, but for its titles."""
    _training_range(axes, panel.shaded)
    drawn = [series for series in panel.series if series.points]
    lines = [series for series in drawn if series.mark not in ("bars", "reference")]
    for series in (series for series in drawn if series.mark == "reference"):
        x, y, _, _ = _columns(series)
        axes.plot(x, y, color=series.look.colour, linestyle="--", linewidth=1, gid=series.look.name)
    for index, series in enumerate(lines):
        _line(axes, series, index, len(lines))
    for rule in panel.rules:
        axes.axvline(rule.x, color=rule.colour, linestyle=":", linewidth=1.2)
    if panel.places:
        _bars(axes, panel.places, [series for series in panel.series if series.mark == "bars"])
    elif panel.x_scale == "whole":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    elif panel.x_scale == "log2":
        axes.set_xscale("log", base=2)
        ticks = sorted({x for series in drawn for x in series.points})
        axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
        axes.minorticks_off()
    if panel.y_range:
        axes.set_ylim(panel.y_range)


def fit(text: str, width: int) -> str:
    """Returns text wrapped to `width` characters, and cut after three lines."""
    return textwrap.fill(printable(text), width, max_lines=3, placeholder="...")


def _columns(series: Series) -> list[list[float]]:
    return [list(series.points), *([point[index] for point in series.points.values()] for index in range(3))]


def _line(axes: Axes, series: Series, place: int, count: int) -> None:
    """Draws one of `count` lines. Long ones have their few markers at different places, so that all can be seen."""
    (x, y, low, high), look = _columns(series), series.look
    (line,) = axes.plot(x, y, color=look.colour, marker=look.marker, gid=look.name)
    if look.dashes:
        line.set(dashes=look.dashes, markerfacecolor="none")
    if series.mark == "errorbars":
        axes.vlines(x, low, high, color=look.colour, alpha=0.45, linewidth=1)
    elif series.mark == "line":
        axes.fill_between(x, low, high, color=look.colour, alpha=0.12, linewidth=0)
    if len(x) > MAX_MARKERS:
        every = len(x) // 5
        line.set_markevery((every * (2 * place + 1) // (2 * count), every))


def _bars(axes: Axes, places: Sequence[str], series: Sequence[Series]) -> None:
    width = 0.8 / max(len(series), 3)
    for index, own in enumerate(series):
        (x, y, low, high), look = _columns(own), own.look
        x = [place + (index - (len(series) - 1) / 2) * width for place in x]
        if x:
            # Black would hide the interval, which is drawn over the bar.
            alpha = 0.3 if look.faint else 0.75 if look.colour == "#000000" else 1
            fill, hatch = (look.colour, alpha), "/////" if look.hatched else None
            drawn = axes.bar(x, y, 0.92 * width, facecolor=fill, hatch=hatch, edgecolor="white", linewidth=0)
            drawn[0].set_gid(look.name)
            axes.vlines(x, low, high, color="black", linewidth=0.9)
    slanted = len(places) * max(map(len, places)) > 50
    labels = [fit(place, 28) for place in places]
    axes.set_xticks(range(len(places)), labels, rotation=30 if slanted else 0, ha="right" if slanted else "center")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xlim(-0.5, len(places) - 0.5)


def _training_range(axes: Axes, levels: Collection[int]) -> None:
    for _, run in groupby(enumerate(sorted(levels)), lambda item: item[1] - item[0]):
        own = [level for _, level in run]
        axes.axvspan(own[0] - 0.5, own[-1] + 0.5, color="#eeeeee", linewidth=0, zorder=0, gid="training range")
