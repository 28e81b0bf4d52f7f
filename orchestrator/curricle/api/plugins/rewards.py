"""A plugin's reward: a function that grades a completion."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from curricle.sweep import cells
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.graders.reward import Reward
from curricle_datasets.problem import Problem

Function = TypeVar("Function", bound=Callable[..., object])

ASYNC_CONCURRENCY = 32
MAX_CONCURRENCY = 1024


def reward(
    name: str,
    *,
    template: str = "{problem}",
    prefill: str = "",
    target: Callable[[Problem], str] | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
    setup: Callable[..., object] | None = None,
    concurrency: int | None = None,
) -> Callable[[Function], Function]:
    """Returns a decorator that registers `grade(completion, answer, truncated, ...) -> number or Grade`.

    Further parameters without a default get `problem`, `response_length` or the row's column of that name. Those with
    a default are options, which `dataset.grader_options` sets. The function may be `async`.

    Args:
        name: What `dataset.grader` and `dataset.rewards` call it.
        template: The user's turn, in which `{problem}` stands for the problem.
        prefill: The text that opens the model's turn.
        target: Returns what SFT teaches for a problem. Unset, its trace.
        reward_range: The lowest and highest reward. A plain number counts as correct when it reaches the highest.
        setup: Loads a model or a client, once and outside the time limit. `grade` gets its result by naming `loaded`.
        concurrency: The most calls in flight at once. Unset, 32 for an `async` function and otherwise 1.
    """
    if concurrency is not None and not (isinstance(concurrency, int) and 1 <= concurrency <= MAX_CONCURRENCY):
        raise InputError(f"the reward {name}: concurrency must be a whole number from 1 to {MAX_CONCURRENCY}")

    def register(grade: Function) -> Function:
        grader = Grader(
            Reward(name, grade, reward_range[1], setup),
            reward_range,
            template,
            target or (lambda problem: problem.trace or problem.answer),
            prefill,
            versioned_target=bool(target),
            isolated=True,
            concurrency=concurrency or (ASYNC_CONCURRENCY if inspect.iscoroutinefunction(grade) else 1),
        )
        cells.register(GRADERS, name, grader, grade)
        return grade

    return register
