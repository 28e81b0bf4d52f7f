"""Defines `in_dist`, `ood` and `gap`, for tables and MLflow alike. It imports neither NumPy nor Arrow."""

from collections.abc import Hashable, Sequence
from typing import TypeVar

Level = TypeVar("Level", bound=Hashable)

SPLITS = ("in_dist", "ood", "gap")


def split_weights(inside: Sequence[Level], outside: Sequence[Level]) -> dict[str, dict[Level, float]]:
    """Returns the weight of each level's mean in each split that these levels allow.

    `in_dist` is the mean over the levels trained on, `ood` the mean over the others, and `gap` is `in_dist - ood`.
    """
    weights = {"in_dist": even(inside), "ood": even(outside)}
    if inside and outside:
        weights["gap"] = weights["in_dist"] | {level: -weight for level, weight in weights["ood"].items()}
    return {name: own for name, own in weights.items() if own}


def even(levels: Sequence[Level]) -> dict[Level, float]:
    """Returns the weights of a plain mean."""
    return {level: 1 / len(levels) for level in levels}
