"""The phrases from which the report's sentences are made."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from curricle_dashboards.analysis.arms import show
from curricle_dashboards.study import MeasureInfo, Study, format_value

NOUNS = {
    "model": ("model", "models"),
    "dataset": ("task", "tasks"),
    "algorithm": ("algorithm", "algorithms"),
    "curriculum": ("curriculum", "curricula"),
    "capo_switch": ("CAPO switch point", "CAPO switch points"),
}
PLACES = {
    "in_dist": "on the levels trained on",
    "ood": "on the levels not trained on",
    "gap": "on the gap between the levels trained on and the others",
}


def listed(words: Iterable[str]) -> str:
    """Returns (a, b, c) as `a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, one: str, many: str | None = None) -> str:
    """Returns a number with its noun, as in `1 trial` or `2,000 trials`."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def nouns(axis: str) -> tuple[str, str]:
    """Returns what one value of an axis is called, and what several are."""
    return NOUNS.get(axis, (f"value of {axis}", f"values of {axis}"))


def measure_name(info: MeasureInfo) -> str:
    """Returns a measure as a sentence names it, without its unit."""
    name = re.sub(r" \(.*\)$", "", info.title)
    return f"the fraction {name}" if info.column in ("format_ok", "truncated") else name


def place(study: Study, on: str) -> str:
    """Returns the problems that a split, level, benchmark or average stands for."""
    if members := study.averages.get(on):
        return f"on the average of {f'{len(members)} benchmarks ({on})' if members[3:] else listed(members)}"
    return PLACES.get(on) or (f"at level {on[1:]}" if re.fullmatch(r"d\d+", on) else f"on {on}")


def setting(study: Study, values: Mapping[str, Any]) -> str:
    """Returns some axes' values as the subject of a sentence, such as `the up_to_diff curriculum`."""

    def one(axis: str, value: Any) -> str:
        if axis == "capo_switch":
            return f"CAPO (switch at {format_value(value)})" if value else "training without CAPO"
        return f"the {value} curriculum" if axis == "curriculum" else show(axis, value, study.values[axis])

    named = [one(axis, value) for axis, value in values.items() if value is not None]
    return " with ".join(named or (f"{axis}=none" for axis in values))


def opening(sentence: str) -> str:
    """Returns a sentence with a capital, unless it begins with a name, which keeps its spelling."""
    return sentence[0].upper() + sentence[1:] if sentence.startswith(("the ", "training ", "on ")) else sentence
