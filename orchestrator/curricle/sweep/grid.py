"""Expands `base`, `grid`, `rules` and `exclude` into points."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from curricle.sweep.document import Document
from curricle.sweep.habits import is_distribution, several, spelled
from curricle.sweep.keys import FREE_FORM, SECTIONS, Flat, accepts, can_be_axis, canonical, default, flatten, read
from curricle.sweep.search import read_search
from curricle_datasets.core.errors import InputError

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class Axis:
    """One key of a grid, and the settings that each of its values stands for."""

    name: str
    values: list[Flat]
    warning: str | None = None

    @property
    def keys(self) -> list[str]:
        """The settings that any of its values sets."""
        return list(dict.fromkeys(key for settings in self.values for key in settings))

    def how_to_set(self, key: str) -> str:
        """Returns advice on overriding a setting that this axis sets."""
        if self.keys == [key]:
            return f"override that axis: grid.{key.removesuffix('.name')}=[...]"
        return (
            f"change it in the values of the axis `{self.name}`, in the file. "
            "`curricle init FILE --from SWEEP` copies a ready sweep"
        )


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
    warnings: list[str]


def expand(document: Document, overridden: Sequence[str]) -> Grid:
    """Returns the grid of a resolved document. `overridden` are the keys that overrides have set."""
    base = read(document.get("base") or {}, "base")
    grids = [_axes(grid, place) for place, grid in _items(document, "grid")] or [[]]
    count = sum(math.prod(len(axis.values) for axis in axes) for axes in grids)
    if count > MAX_TRIALS:
        raise InputError(f"grid: {count:,} points is over the limit of {MAX_TRIALS:,}")
    search = read_search(document["search"], MAX_TRIALS // count) if document.get("search") else []
    setters = {key: axis for axes in grids for axis in axes for key in axis.keys}
    if twice := setters.keys() & set(search[0] if search else ()):
        raise InputError(f"search: the grid sets {twice.pop()} too")
    rules = [_rule(rule, place) for place, rule in _items(document, "rules")]
    excluded = [_condition(when, place) for place, when in _items(document, "exclude")]
    pinned = {key.removeprefix("base.") for key in overridden if key.startswith("base.")}

    points = []
    for axes in grids:
        for values in product(*(axis.values for axis in axes), search or [{}]):
            chosen = {key: value for settings in values for key, value in settings.items()}
            if clash := pinned & chosen.keys():
                key = clash.pop()
                if key not in setters:
                    raise InputError(f"override base.{key}: search.space draws it, so take it out of there")
                raise InputError(f"override base.{key}: the grid sets it too, so {setters[key].how_to_set(key)}")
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
    warnings = [axis.warning for axes in grids for axis in axes if axis.warning]
    return Grid(points, [*_distinguishing_keys(grids), *(search[0] if search else ())], conditions, warnings)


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


def _entries(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (key in FREE_FORM or (key in SECTIONS and not several(value))):
            yield from _entries(value, f"{key}.")
        else:
            yield key, value


def _axis(key: str, value: Any, place: str) -> Axis:
    if value is None or value == [] or (key == "label" and value == {}):
        raise InputError(f"{place}: the axis {key} is empty")
    if isinstance(value, list):
        return Axis(key, [read({key: own}, place) for own in value])
    if key == "label" and isinstance(value, Mapping) and not several(value):
        return Axis(key, [_method(name, settings, f"{place}.label.{name}") for name, settings in value.items()])
    values, alone = several(value), accepts(key, [value])
    if not alone and is_distribution(value):
        example = f"search: {{trials: 8, space: {{{key}: {{uniform: [LOW, HIGH]}}}}}}"
        raise InputError(f"{place}: the axis {key} takes a list. To draw values at random, write {example}")
    if values and not alone:
        listed = _axis(key, values, place)  # which raises for a value that would be refused in a list too
        if can_be_axis(listed.keys[0]):
            raise InputError(f"{place}: write the values of {key} as a list: {spelled(values)}")
    ambiguous = values and alone and can_be_axis(key) and not key.endswith("_levels") and not key.startswith("prompt.")
    warning = f"{place}: {key} has the one value {value!r}. For several, write a list: {spelled(values or [])}"
    return Axis(key, [read({key: value}, place)], warning if ambiguous else None)


def _method(name: object, settings: object, place: str) -> Flat:
    """Returns the settings of a named method, with its name as their label."""
    own = read({} if settings is None else settings, place)
    if "label" in own:
        raise InputError(f"{place}: a method's name is its label, so it sets no other")
    return read({"label": name}, place) | own


def _axes(grid: Mapping[str, Any], place: str) -> list[Axis]:
    axes: list[Axis] = []
    taken: set[str] = set()
    for key, value in _entries(grid):
        axes.append(_axis(key, value, place))
        if twice := taken.intersection(axes[-1].keys):
            raise InputError(f"{place}: two axes set {twice.pop()}")
        taken.update(axes[-1].keys)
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
        keys = ["label"] if axis.name == "label" else sorted(axis.keys, key=lambda key: not key.endswith(".name"))
        kept: list[str] = []
        for key in keys:
            if len(axis.values) == 1 or _distinct(axis, [*kept, key]) > _distinct(axis, kept):
                kept.append(key)
        distinguishing += kept
    return list(dict.fromkeys(distinguishing))


def _distinct(axis: Axis, keys: list[str]) -> int:
    return len({json.dumps([settings.get(key) for key in keys]) for settings in axis.values})
