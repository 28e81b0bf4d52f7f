"""An arm is the trials that differ only in seed. Arms are averaged together only on request."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, TypeVar

from curricle_dashboards.errors import RequestError
from curricle_dashboards.study import Study, TrialInfo, format_value

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Arm:
    """The trials of one setting, a seed each."""

    trials: tuple[TrialInfo, ...]

    @property
    def first(self) -> TrialInfo:
        """The trial that stands for the setting."""
        return self.trials[0]

    def values(self, names: Iterable[str]) -> tuple[Any, ...]:
        """Returns its values in the named columns."""
        return tuple(self.first.labels[name] for name in names)

    def labels(self, names: Iterable[str]) -> dict[str, Any]:
        """Returns the named columns with its values."""
        return {name: self.first.labels[name] for name in names}

    def ignores(self, axis: str) -> bool:
        """Returns whether an axis has no effect on it."""
        return axis in self.first.inert or (axis == "curriculum" and not self.first.steps)


def bucket(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Returns the items by key, in their order."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def arms_of(study: Study) -> list[Arm]:
    """Returns a study's arms in the sweep's order, with each model and data set together."""

    def block(arm: Arm) -> list[int]:
        return [study.values[name].index(arm.first.labels[name]) for name in ("model", "dataset")]

    seeds = bucket(study.trials, lambda trial: tuple(trial.labels[axis] for axis in study.axes))
    return sorted((Arm(tuple(trials)) for trials in seeds.values()), key=block)


def set_apart(arms: Iterable[Arm], by: Sequence[str]) -> list[Arm]:
    """Returns the arms with no value on an axis that has no effect on them, so that none joins its default's mean."""

    def blanked(arm: Arm) -> Arm:
        blanks = {axis: None for axis in by if arm.ignores(axis)}
        return Arm(tuple(replace(trial, labels=trial.labels | blanks) for trial in arm.trials)) if blanks else arm

    return list(map(blanked, arms))


def group(arms: Iterable[Arm], names: Sequence[str]) -> list[list[Arm]]:
    """Returns the arms in groups that agree in the named columns."""
    return list(bucket(arms, lambda arm: arm.values(names)).values())


def row_keys(study: Study, by: Sequence[str] = ()) -> list[str]:
    """Returns the columns that name a row of arms."""
    study.check_axes(by, "--by")
    if "seed" in by:
        raise RequestError("--by seed: seeds give the intervals. Pick one with --where, or see the `levels` table")
    return list(dict.fromkeys(by)) or [*study.axes, *(["label"] if "label" in study.columns else [])] or ["algorithm"]


def determined(arms: Sequence[Arm], names: Sequence[str], axes: Iterable[str]) -> list[str]:
    """Returns the axes whose value follows from those of `names`, as a method's settings follow from its label."""
    groups = [members for members in group(arms, names) if any(v is not None for v in members[0].values(names))]
    return [axis for axis in axes if all(len({arm.first.labels[axis] for arm in members}) == 1 for members in groups)]


def pooled(arms: Sequence[Arm], axes: Iterable[str], counted: Sequence[Arm] = ()) -> str | None:
    """Returns a note of the axes that a mean of these arms is over. `counted` are those with results, if any has."""
    said = []
    for axis in axes:
        planned, had = (len({arm.first.labels[axis] for arm in some}) for some in (arms, counted or arms))
        if planned > 1:
            said.append(f"{axis} ({planned})" if had == planned else f"{axis} ({had} of {planned})")
    return ", ".join(said) or None


def unequal_conditions(arms: Iterable[Arm]) -> dict[str, int]:
    """Returns the conditions that differ among arms, such as a precision, each with the number of its values."""
    values: dict[tuple[str, str], set[Any]] = defaultdict(set)
    for arm in arms:
        for name, (subject, value) in arm.first.conditions.items():
            values[name, subject].add(value)
    return {name: len(own) for (name, _), own in values.items() if len(own) > 1}


def splits_differ(arms: Iterable[Arm]) -> bool:
    """Returns whether `in_dist` means other levels for some arms than for others on the same data set."""
    kinds = {(arm.first.labels["dataset"], arm.first.train_levels) for arm in arms if arm.first.level_set}
    return len(kinds) > len({dataset for dataset, _ in kinds})


def averaged_over(study: Study, arms: Sequence[Arm], counted: Sequence[Arm] = ()) -> str | None:
    """Returns the `pooled` note of a row: the axes that its mean is over, and what else differs with them."""
    others = [f"{name} ({count})" for name, count in unequal_conditions(arms).items() if name not in study.axes]
    return ", ".join(filter(None, (pooled(arms, study.axes, counted), *others))) or None


def show(axis: str, value: Any, among: Iterable[Any]) -> str:
    """Returns a value as it reads in a legend or a sentence, told apart from the axis's others."""
    if axis == "model":
        short = PurePosixPath(value).name
        return value if any(other != value and PurePosixPath(other).name == short for other in among) else short
    plain = axis in ("dataset", "curriculum", "algorithm", "label") and value is not None
    return format_value(value) if plain else f"{axis}={format_value(value)}"


def title(study: Study, arm: Arm, names: Iterable[str]) -> str:
    """Returns an arm's values in the named columns as one phrase."""
    shown = {name: value for name, value in arm.labels(names).items() if not arm.ignores(name)}
    named = {name: value for name, value in shown.items() if value is not None or name != "label"}
    return ", ".join(show(name, value, study.values[name]) for name, value in named.items())
