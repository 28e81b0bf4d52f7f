"""Lays out panels under one legend, and saves them."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from curricle_dashboards.figures.chart import Chart
from curricle_dashboards.figures.marks import draw, fit
from curricle_dashboards.tables.formats import printable

SUFFIXES = (".pdf", ".svg", ".png")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e6e6",
    "lines.markersize": 3.5,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "curricle",
}
LINE = 0.16
PANEL_HEIGHT = 2.0
MAX_WIDTH = 17.0
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def render(chart: Chart, suffix: str) -> bytes:
    """Returns a chart as the content of a file with one of `SUFFIXES`."""
    count, kind, file = len(chart.panels), suffix[1:].lower(), io.BytesIO()
    columns, width = _shape(chart)
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure()
        grid = list(figure.subplots(ceil(count / columns), columns, squeeze=False, sharey=chart.share_y).flat)
        legend: dict[str, Artist] = {}
        for index, (axes, panel) in enumerate(zip(grid, chart.panels, strict=False)):
            draw(panel, axes)
            axes.set_title(fit(panel.title, int(12 * width / columns)), y=1)
            axes.set_xlabel(chart.x if index + columns >= count else "")
            axes.set_ylabel(chart.y if index % columns == 0 else "")
            for artist in (*axes.lines, *axes.patches):
                if name := artist.get_gid():  # not its label, which is hidden if it starts with _
                    legend[name] = artist
                    artist.set_gid(None)
        for axes in grid[count:]:
            axes.remove()
        _arrange(figure, chart, width, columns, legend)
        figure.savefig(file, format=kind, dpi=200, metadata=UNDATED.get(kind))
    return file.getvalue()


def _shape(chart: Chart) -> tuple[int, float]:
    """Returns the number of panels in a row, and the figure's width in inches."""
    count = len(chart.panels)
    bars = max(len(panel.places) * (len(panel.series) + 1) for panel in chart.panels)
    each = min(max(3.4, 0.8 + 0.11 * bars), MAX_WIDTH)
    columns = chart.across if chart.across in (2, 3, 4) else 2 if count == 4 else min(count, 3)
    if columns * each > MAX_WIDTH:
        columns = 1
    return columns, max(5.4, columns * each)


def _arrange(figure: Figure, chart: Chart, width: float, columns: int, legend: dict[str, Artist]) -> None:
    """Sets the margins, in inches, from counts of lines. Matplotlib's layout would take longer than the drawing."""
    names, note = [fit(name, 40) for name in legend], textwrap.wrap(printable(chart.note), int(16 * width))
    across = max(1, int(width * 13 / (min(40, max(map(len, names), default=0)) + 10)))
    ticks = [tick for axes in figure.axes if chart.panels[0].places for tick in axes.get_xticklabels()]
    slanted = max((len(tick.get_text()) for tick in ticks if tick.get_rotation()), default=0)
    above = 0.1 + LINE * _lines([axes.get_title() for axes in figure.axes])
    below = 0.35 + max(0.036 * min(slanted, 40), LINE * (_lines([tick.get_text() for tick in ticks]) - 1))
    top = above + 0.15 + (LINE * _lines(names) + 0.05) * ceil(len(names) / across)
    bottom = below + (LINE if chart.x else 0) + 0.13 * len(note) + 0.08
    rows, gutter = ceil(len(chart.panels) / columns), 0.15 if chart.share_y else 0.5
    height = top + bottom + rows * PANEL_HEIGHT + (rows - 1) * (above + below)
    figure.set_size_inches(width, height)
    left = max(0.75, 0.06 * min(slanted, 28) - 0.25)  # the first slanted name reaches past the axis
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.15 / width, 1 - top / height)
    inner = (width - left - 0.15 - (columns - 1) * gutter) / columns
    figure.subplots_adjust(wspace=gutter / inner, hspace=(above + below) / PANEL_HEIGHT)
    if legend:
        figure.legend(legend.values(), names, loc="upper center", ncols=across, frameon=False, handlelength=2.6)
    figure.text(0.5, 0.05 / height, "\n".join(note), ha="center", va="bottom", fontsize=7, color="#555555")


def _lines(texts: Sequence[str]) -> int:
    return max((text.count("\n") + 1 for text in texts), default=1)
