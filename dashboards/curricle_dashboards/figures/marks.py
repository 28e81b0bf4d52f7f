"""What is drawn in a panel. An artist's `gid` is its name in the legend."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from matplotlib.axes import Axes

from curricle_dashboards.columns import Row
from curricle_dashboards.figures.canvas import fit

Point = tuple[float, float, float]
"""A value, and the ends of its interval."""
Points = Mapping[float, Point | None]


@dataclass(frozen=True)
class Look:
    """A series' name in the legend, its colour and its marker."""

    name: str
    colour: str
    marker: str


def point(row: Row, name: str, scale: float) -> Point | None:
    """Returns a row's value and interval, multiplied by `scale`, or None if it has none."""
    return (scale * row[name], scale * row[f"{name}_low"], scale * row[f"{name}_high"]) if name in row else None


def _columns(points: Points) -> list[list[float]]:
    rows = [(x, *point) for x, point in points.items() if point]
    return [[row[index] for row in rows] for index in range(4)]


def line(axes: Axes, points: Points, look: Look) -> None:
    """Draws a line, with its intervals as a band."""
    x, y, low, high = _columns(points)
    if x:
        axes.plot(x, y, color=look.colour, marker=look.marker, gid=look.name)
        axes.fill_between(x, low, high, color=look.colour, alpha=0.12, linewidth=0)


def reference(axes: Axes, points: Points, look: Look) -> None:
    """Draws a dashed line with no intervals."""
    x, y, _, _ = _columns(points)
    if x:
        axes.plot(x, y, color=look.colour, linestyle="--", linewidth=1, gid=look.name)


def errorbars(axes: Axes, points: Points, look: Look) -> None:
    """Draws a line, with its intervals as vertical bars."""
    x, y, low, high = _columns(points)
    if x:
        axes.plot(x, y, color=look.colour, marker=look.marker, gid=look.name)
        axes.vlines(x, low, high, color=look.colour, alpha=0.45, linewidth=1)


def bars(axes: Axes, places: Sequence[str], series: Sequence[tuple[Look, Mapping[str, Point | None]]]) -> None:
    """Draws a group of bars at each place, one for each series, with their intervals."""
    width = 0.8 / max(len(series), 3)
    for index, (look, points) in enumerate(series):
        shift = (index - (len(series) - 1) / 2) * width
        x, y, low, high = _columns({places.index(place) + shift: point for place, point in points.items()})
        if x:
            # Black would hide the interval, which is drawn over the bar.
            alpha = 0.6 if look.colour == "#000000" else 1
            axes.bar(x, y, 0.92 * width, color=look.colour, alpha=alpha)[0].set_gid(look.name)
            axes.vlines(x, low, high, color="black", linewidth=0.9)
    slanted = len(places) * max(map(len, places)) > 60
    labels = [fit(place, 28) for place in places]
    axes.set_xticks(range(len(places)), labels, rotation=30 if slanted else 0, ha="right" if slanted else "center")
    axes.set_xlim(-0.5, len(places) - 0.5)


def training_range(axes: Axes, levels: Collection[int]) -> None:
    """Shades the levels that were trained on."""
    for _, run in groupby(enumerate(sorted(levels)), lambda item: item[1] - item[0]):
        own = [level for _, level in run]
        axes.axvspan(own[0] - 0.5, own[-1] + 0.5, color="#eeeeee", linewidth=0, zorder=0, gid="training range")


def switch_point(axes: Axes, step: int, colour: str) -> None:
    """Draws CAPO's switch. Steps are counted from 1, so it falls between `step` and the next."""
    axes.axvline(step + 0.5, color=colour, linestyle=":", linewidth=1.2)
