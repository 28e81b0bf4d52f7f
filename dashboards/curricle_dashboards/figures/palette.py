"""A value's colour and marker. They depend on the whole sweep, never on what one figure shows."""

from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex

COLOURS = ("#000000", "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
"""Okabe and Ito's, which stay distinct under the common kinds of colour blindness."""
GREY = "#888888"
MARKERS = "os^vDPX*"
DASHES = ((), (4, 2), (1, 1.5), (6, 2, 1, 2), (2, 2), (8, 3), (3, 1, 1, 1, 1, 1))
"""The lengths of a line's dashes and gaps, in line widths. The first is a solid line."""
CAPO = " + CAPO"
RESERVED = {
    "curriculum": ("standard", "single_diff_inc", "single_diff_dec", "up_to_diff", "down_to_diff", "static", "adarft"),
    "algorithm": ("zero_shot", "grpo", "ppo", "rloo", "reinforce_pp", "sft"),
}
"""These have their colours in every sweep."""


def style(axis: str, value: Any, values: Sequence[Any]) -> tuple[str, str]:
    """Returns the colour and marker of a value, given all the `values` of its axis."""
    if value is None and (axis in RESERVED or None not in values):
        return GREY, "x"
    if axis == "label":
        if value is None:
            return GREY, "x"
        place = _methods(values).index(str(value).removesuffix(CAPO))
        return COLOURS[place % len(COLOURS)], MARKERS[list(values).index(value) % len(MARKERS)]
    reserved = RESERVED.get(axis, ())
    order = [*reserved, *(other for other in values if other not in reserved and not (reserved and other is None))]
    place = order.index(value)
    if place >= len(COLOURS) and reserved:  # take over the colour of a value that this sweep lacks
        spare = [index for index, name in enumerate(reserved) if name not in values]
        place = spare[place - len(COLOURS)] if place - len(COLOURS) < len(spare) else place
    if place >= len(COLOURS) or (len(order) > len(COLOURS) and not reserved):
        return shade(place, len(order))
    return COLOURS[place], MARKERS[place]


def shade(place: int, count: int) -> tuple[str, str]:
    """Returns the colour and marker at a place among `count` ordered values. The colours are viridis."""
    return to_hex(colormaps["viridis"](0.9 * place / max(count - 1, 1))), MARKERS[place % len(MARKERS)]


def dashes(axis: str, value: Any, values: Sequence[Any]) -> tuple[float, ...]:
    """Returns the dashes of a value's line, through which a line that it coincides with stays visible.

    A method and its "+ CAPO" have one colour, and the second is dashed.
    """
    if axis == "label" and any(str(other).endswith(CAPO) for other in values):
        return DASHES[str(value).endswith(CAPO)]
    present = [other for other in values if other is not None]
    return DASHES[present.index(value) % len(DASHES)] if value in present else ()


def _methods(labels: Sequence[Any]) -> list[str]:
    """Returns the labels without their "+ CAPO", each once."""
    return list(dict.fromkeys(str(label).removesuffix(CAPO) for label in labels if label is not None))
