"""A plugin's task: a function that generates problems."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from curricle.sweep import cells
from curricle_datasets.dataset import TASKS
from curricle_datasets.problem import Problem
from curricle_datasets.tasks.base import GeneratedTask

Generate = TypeVar("Generate", bound=Callable[..., Problem])


def task(
    name: str,
    *,
    grader: str = "mathgap",
    train_levels: Sequence[int] = (1,),
    eval_levels: Sequence[int] | None = None,
    disjoint: bool = True,
) -> Callable[[Generate], Generate]:
    """Returns a decorator that registers `generate(level, rng, **options) -> Problem`, which draws only from `rng`.

    Args:
        name: What `dataset.name` calls it.
        grader: The grader of its problems, unless the sweep sets `dataset.grader`.
        train_levels: The default of `dataset.train_levels`.
        eval_levels: The default of `dataset.eval_levels`. Unset, it is `train_levels`.
        disjoint: False lets training and evaluation share problems, for a task with too few to split.
    """

    def register(generate: Generate) -> Generate:
        cells.register(
            TASKS, name, GeneratedTask(generate, grader, train_levels, eval_levels, disjoint=disjoint), generate
        )
        return generate

    return register
