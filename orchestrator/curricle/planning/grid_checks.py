"""What a plan refuses in a grid, and what it warns of."""

from collections.abc import Sequence
from typing import Any

from curricle.sweep.grid import Grid
from curricle.sweep.habits import several, spelled
from curricle.sweep.keys import LEAVES, lookup
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.core.errors import InputError


def check_interpolations(interpolated: Sequence[str], axes: Sequence[str]) -> None:
    """Refuses a ${base...} that reads a setting which the grid varies."""
    for key in interpolated:
        if any(f"{axis}.".startswith(f"{key}.") for axis in axes):
            raise InputError(
                f"${{base.{key}}} is read once, before the grid, so it would not follow that axis; use rules"
            )


def check_models(grid: Grid, sweep_file: SweepFile) -> None:
    """Refuses several models written as one, as in `a,b`. No id on the hub has a comma."""
    for name in {point.get("model.name", "") for point in grid.points}:
        if (names := several(name)) and not sweep_file.locate(name).is_dir():
            raise InputError(f"{name!r} is not one model. For several, write under `grid`, model: {spelled(names)}")


def check_merged_points(first: dict[str, Any], second: dict[str, Any], axes: list[str]) -> None:
    """Refuses two points that become one trial, if that would lose a setting which was asked for."""
    for key in LEAVES:
        about_evaluation = key.startswith(("eval.", "dataset.eval_"))
        if (key in axes or about_evaluation) and lookup(first, key) != lookup(second, key):
            if key == "label":
                raise InputError(
                    f"grid: the methods {first[key]} and {second[key]} train the same weights with the algorithm "
                    f"{first['algorithm']['name']}. Make them differ, or leave one out with `exclude`"
                )
            hint = " It defaults to rollout.max_tokens." if key == "eval.max_tokens" else ""
            raise InputError(
                f"grid: two points train the same weights and differ in {key}, which changes nothing in their "
                f"training.{hint} Give it one value; to compare values, run each in its own folder"
            )


def grid_warnings(grid: Grid, overridden: Sequence[str]) -> list[str]:
    """Returns warnings about settings and conditions that have no effect.

    A condition that matches no point is an error instead, unless an override may be the cause.
    """
    warnings = list(grid.warnings)
    reshaped = [key for key in overridden if key.startswith(("grid", "rules", "exclude", "search", "vars"))]
    if not any(point.get("lora.rank") for point in grid.points):
        idle = {key for point in grid.points for key in ("lora.alpha", "lora.targets") if point.get(key)}
        warnings += [f"{key} has no effect without lora.rank, so every weight is trained" for key in sorted(idle)]
    if any(point.get("train.max_steps") and point.get("train.epochs") for point in grid.points):
        warnings.append("train.max_steps sets the length of training, so train.epochs does not. Remove one")
    for condition in grid.conditions:
        as_written = not reshaped and not any(f"base.{key}" in overridden for key in condition.accepted)
        if not condition.matched:
            message = f"{condition.place} matches no point of the grid: {condition.accepted}"
            if as_written:
                raise InputError(message)
            warnings.append(message)
        elif as_written:
            warnings += [f"{condition.place}: {key}={value} matches no point" for key, value in condition.idle()]
    return warnings
