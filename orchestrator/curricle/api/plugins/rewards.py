"""A plugin's reward: a function that grades a completion."""

from collections.abc import Callable

from curricle_datasets.core.registry import FROM_PLUGIN
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.problem import Grade, Problem

Grading = Callable[[str, str, bool], Grade]


def reward(
    name: str,
    *,
    template: str = "{problem}",
    prefill: str = "",
    target: Callable[[Problem], str] | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
) -> Callable[[Grading], Grading]:
    """Registers `grade(completion, answer, truncated) -> Grade` as a grader."""

    def register(grade: Grading) -> Grading:
        taught = target or (lambda problem: problem.trace or problem.answer)
        grader = Grader(grade, reward_range, template, taught, prefill, versioned_target=bool(target), isolated=True)
        GRADERS.add(name, grader, FROM_PLUGIN)
        return grade

    return register
