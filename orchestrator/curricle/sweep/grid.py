"""Expands `base`, `grid`, `rules` and `exclude` into points."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from curricle.sweep.document import Document
from curricle.sweep.keys import FREE_FORM, SECTIONS, Flat, canonical, default, flatten, read
from curricle.sweep.search import read_search
from curricle_datasets.core.errors import InputError

MAX_TRIALS = 100_000

Axis = list[Flat]
"""The settings that each of its values stands for."""


@dataclass
class Condition:
    """The `when` of a rule, or an entry of `exclude`: the values that it accepts for each key."""

    place: str
    accepted: dict[str, list[Any]]
    matched: list[Flat] = field(default_factory=list)
    """The combinations of accepted values that points have had."""

    def matches(self, point: Flat) -> bool:
        """Returns whether a point meets the condition, and notes its values if so."""
        own = {key: point.get(key, default(key)) for key in self.accepted}
        found = all(own[key] in values for key, values in self.accepted.items())
        if found and own not in self.matched:
            self.matched.append(own)
        return found

    def idle(self) -> list[tuple[str, Any]]:
        """Returns the accepted values that have matched no point."""
        pairs = ((key, value) for key, values in self.accepted.items() for value in values)
        return [(key, value) for key, value in pairs if all(own[key] != value for own in self.matched)]


@dataclass(frozen=True)
class Grid:
    """A sweep's points, each with its settings by dotted key."""

    points: list[Flat]
    axes: list[str]
    """The keys that tell points apart."""
    conditions: list[Condition]


def expand(document: Document, overridden: Sequence[str]) -> Grid:
    """Returns the grid of a resolved document. `overridden` are the keys that overrides have set."""
    base = read(document.get("base") or {}, "base")
    grids = [_axes(grid, place) for place, grid in _items(document, "grid")] or [[]]
    count = sum(math.prod(map(len, axes)) for axes in grids)
    if count > MAX_TRIALS:
        raise InputError(f"grid: {count:,} points is over the limit of {MAX_TRIALS:,}")
    search = read_search(document["search"], MAX_TRIALS // count) if document.get("search") else []
    if twice := {key for axes in grids for axis in axes for settings in axis for key in settings} & set(
        search[0] if search else ()
    ):
        raise InputError(f"search: the grid sets {twice.pop()} too")
    rules = [_rule(rule, place) for place, rule in _items(document, "rules")]
    excluded = [_condition(when, place) for place, when in _items(document, "exclude")]
    pinned = {key.removeprefix("base.") for key in overridden if key.startswith("base.")}

    points = []
    for axes in grids:
        for values in product(*axes, search or [{}]):
            chosen = {key: value for settings in values for key, value in settings.items()}
            if clash := pinned & chosen.keys():
                key = clash.pop()
                raise InputError(
                    f"override base.{key}: the grid sets it too, so override that axis: "
                    f"grid.{key.removesuffix('.name')}=[...]"
                )
            point = base | chosen
            for when, settings in rules:
                if when.matches(point):
                    _refuse_overwrite(when.place, settings, chosen, overridden)
                    point |= settings
            if not [condition for condition in excluded if condition.matches(point)]:
                points.append(point)
    if not points:
        raise InputError("exclude: it leaves no trial")
    conditions = [when for when, _ in rules] + excluded
    return Grid(points, [*_distinguishing_keys(grids), *(search[0] if search else ())], conditions)


def _refuse_overwrite(place: str, settings: Flat, chosen: Flat, overridden: Sequence[str]) -> None:
    for key in settings:
        if key in chosen:
            raise InputError(f"{place} would overwrite the axis {key}")
        if f"base.{key}" in overridden and f"{place}.set.{key}" not in overridden:
            raise InputError(f"{place} would overwrite the override base.{key}; override {place}.set.{key} too")


def _items(document: Document, key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A mapping or a list of them, each with its place."""
    value = document.get(key) or []
    for i, item in enumerate(value if isinstance(value, list) else [value]):
        place = f"{key}.{i}" if isinstance(value, list) else key
        if not isinstance(item, Mapping):
            raise InputError(f"{place}: expected keys and values, not {item!r}")
        yield place, item


def _lists(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (key in SECTIONS or key in FREE_FORM):
            yield from _lists(value, f"{key}.")
        else:
            yield key, value if isinstance(value, list) else [] if value is None else [value]


def _axes(grid: Mapping[str, Any], place: str) -> list[Axis]:
    axes: list[Axis] = []
    taken: set[str] = set()
    for key, values in _lists(grid):
        if not values:
            raise InputError(f"{place}: the axis {key} is empty")
        axes.append([read({key: value}, place) for value in values])
        keys = {leaf for settings in axes[-1] for leaf in settings}
        if twice := taken & keys:
            raise InputError(f"{place}: two axes set {twice.pop()}")
        taken |= keys
    return axes


def _condition(when: object, place: str) -> Condition:
    if not isinstance(when, Mapping) or not when:
        raise InputError(f"{place}: expected the settings to match, such as {{algorithm: sft}}")
    accepted = {}
    for key, value in flatten(when, place).items():
        accepted[key] = [canonical(key, item, place) for item in (value if isinstance(value, list) else [value])]
    return Condition(place, accepted)


def _rule(rule: Mapping[str, Any], place: str) -> tuple[Condition, Flat]:
    if set(rule) != {"when", "set"}:
        raise InputError(f"{place}: a rule has the keys `when` and `set`, not {', '.join(map(str, rule))}")
    return _condition(rule["when"], place), read(rule["set"], f"{place}.set")


def _distinguishing_keys(grids: list[list[Axis]]) -> list[str]:
    """Of the keys that an axis sets together, only those needed to tell its values apart."""
    distinguishing = []
    for axis in (axis for axes in grids for axis in axes):
        keys = sorted(
            dict.fromkeys(key for settings in axis for key in settings), key=lambda k: not k.endswith(".name")
        )
        kept: list[str] = []
        for key in keys:
            if len(axis) == 1 or _distinct(axis, [*kept, key]) > _distinct(axis, kept):
                kept.append(key)
        distinguishing += kept
    return list(dict.fromkeys(distinguishing))


def _distinct(axis: Axis, keys: list[str]) -> int:
    return len({json.dumps([settings.get(key) for key in keys]) for settings in axis})
