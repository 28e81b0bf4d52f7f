"""Random choices made from `random()` alone, the one method that Python keeps the same across versions."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


def coin(rng: Random) -> bool:
    """Returns True or False, with equal chances."""
    return rng.random() < 0.5


def between(rng: Random, low: int, high: int) -> int:
    """Returns an integer from `low` to `high`, both included."""
    return low + int(rng.random() * (high - low + 1))


def pick(rng: Random, choices: Sequence[T]) -> T:
    """Returns one of the choices."""
    return choices[int(rng.random() * len(choices))]


def distinct(rng: Random, choices: Sequence[T], count: int) -> list[T]:
    """Returns `count` of the choices in random order, none taken twice."""
    left = list(choices)
    return [left.pop(int(rng.random() * len(left))) for _ in range(count)]
