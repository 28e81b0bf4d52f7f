"""Decorators with which a file named under `plugins:` adds a task, reward, curriculum or estimator."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from curricle_datasets.core.registry import FROM_PLUGIN
from curricle_datasets.dataset import TASKS
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.problem import Grade, Problem
from curricle_datasets.tasks.base import GeneratedTask
from curricle_trainers.algorithms.base import ALGORITHMS, Advantages, AlgorithmSpec, Array, Trajectories
from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, LevelRule
from curricle_trainers.curricula.levels import LevelSampler
from curricle_trainers.runtime import TrainingError

Generate = TypeVar("Generate", bound=Callable[..., Problem])
Grading = Callable[[str, str, bool], Grade]
Estimator = Callable[[Trajectories], Array]


def task(
    name: str,
    *,
    grader: str = "mathgap",
    train_levels: Sequence[int] = (1,),
    eval_levels: Sequence[int] | None = None,
    disjoint: bool = True,
) -> Callable[[Generate], Generate]:
    """Registers `generate(level, rng, **options) -> Problem`, which draws only from `rng`."""

    def register(generate: Generate) -> Generate:
        TASKS.add(name, GeneratedTask(generate, grader, train_levels, eval_levels, disjoint=disjoint), FROM_PLUGIN)
        return generate

    return register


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


def curriculum(name: str) -> Callable[[LevelRule], LevelRule]:
    """Registers `allowed(levels, phase) -> levels`, where the phase runs from 1 to len(levels)."""

    def register(rule: LevelRule) -> LevelRule:
        CURRICULA.add(name, CurriculumSpec(LevelSampler, rule), FROM_PLUGIN)
        return rule

    return register


def estimator(name: str) -> Callable[[Estimator], Estimator]:
    """Registers `advantages(batch) -> array` as an RL algorithm: one value a response, or one a token."""

    def register(advantages: Estimator) -> Estimator:
        def estimate(batch: Trajectories, _: object) -> Advantages:
            found = np.asarray(advantages(batch), dtype=np.float64)
            if found.size == len(batch.mask):
                return Advantages(batch.spread(found))
            if found.shape != batch.mask.shape:
                raise TrainingError(f"estimator {name} gave shape {found.shape} for a batch of {batch.mask.shape}")
            return Advantages(found * batch.mask)

        ALGORITHMS.add(name, AlgorithmSpec(estimate), FROM_PLUGIN)
        return advantages

    return register
