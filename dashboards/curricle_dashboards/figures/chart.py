"""A figure as plain data: all that it shows, with nothing about the library that draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from curricle_dashboards.columns import Row

Point = tuple[float, float, float]
"""A value, and the ends of its interval."""
Points = Mapping[float, Point]
"""Points by their x. A bar's x is the index of its group in `Panel.places`."""


@dataclass(frozen=True)
class Look:
    """A series' name in the legend, and how it is drawn."""

    name: str
    colour: str
    marker: str = ""
    """One of `palette.MARKERS`, or nothing."""
    dashes: tuple[float, ...] = ()
    """One of `palette.DASHES`."""
    hatched: bool = False
    """Whether its bars are hatched, to tell them from others of the same colour."""
    faint: bool = False
    """Whether its bars are pale, as those of a result before training are."""


@dataclass(frozen=True)
class Series:
    """Some points, and the mark that shows them. Only `line` (as a band), `errorbars` and `bars` show intervals."""

    look: Look
    mark: Literal["line", "bare", "errorbars", "reference", "bars"]
    points: Points


@dataclass(frozen=True)
class Rule:
    """A vertical line at CAPO's switch."""

    x: float
    colour: str


@dataclass(frozen=True)
class Panel:
    """One plot of a figure."""

    title: str
    series: Sequence[Series]
    shaded: Sequence[int] = ()
    """The difficulties that were trained on."""
    rules: Sequence[Rule] = ()
    places: Sequence[str] = ()
    """The names of the groups of bars."""
    x_scale: Literal["whole", "linear", "log2"] = "whole"
    """`whole` is linear, with ticks at whole numbers only."""
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """A figure: its panels, the titles of their axes, and a note to go below."""

    panels: Sequence[Panel]
    x: str
    y: str
    note: str = ""
    share_y: bool = True
    across: int | None = None
    """The number of panels that belong side by side, such as the splits of one setting."""


def point(row: Row, name: str, scale: float) -> Point | None:
    """Returns a row's value and interval, multiplied by `scale`, or None if it has none."""
    return (scale * row[name], scale * row[f"{name}_low"], scale * row[f"{name}_high"]) if name in row else None


def present(points: Mapping[float, Point | None]) -> Points:
    """Returns the points that have a value, in order of x."""
    return {x: own for x in sorted(points) if (own := points[x])}
