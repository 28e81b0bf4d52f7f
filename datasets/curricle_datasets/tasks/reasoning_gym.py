"""The task `reasoning_gym`: one of that library's generators, with the levels of its curriculum as ours."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from importlib import import_module
from random import Random
from typing import Any

from curricle_datasets.checks import prefix_errors, require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.options import Options
from curricle_datasets.graders.gym_catalog import gym_task, library
from curricle_datasets.graders.reasoning_gym import Gold
from curricle_datasets.problem import Problem
from curricle_datasets.settings import DatasetSettings
from curricle_datasets.tasks.base import GeneratedDataset, GeneratedTask
from curricle_datasets.tasks.draws import between

MAX_INDEX = 2**31 - 1
MAX_FAILURES = 20
"""Entries in a row that the library may fail to make."""


def generate(level: int, rng: Random, task: str) -> Problem:
    """Returns a problem of the library's task `task`. It has no trace."""
    entry = _entry(task, level, rng)
    metadata = entry["metadata"]
    # A task with many right answers, such as graph_color, keeps its example of one in the metadata.
    answer = json.dumps(metadata["possible_answer"]) if entry["answer"] is None else entry["answer"]
    gold = Gold(task=task, answer=answer, metadata={key: metadata[key] for key in gym_task(task).metadata})
    return Problem(entry["question"], gold.spelled(), difficulty=level)


def configuration(task: str, level: int) -> dict[str, Any]:
    """Returns the library's settings for one level of a task's curriculum, without the easier levels mixed in."""
    curriculum = library().factory.create_curriculum(task)
    curriculum.set_global_level(level)
    ranges = import_module("reasoning_gym.coaching.base_curriculum")
    context = ranges.DefaultCurriculumContext(ranges.RangeAttributeMode.UPPER_BOUND)
    return vars(curriculum.generate_configuration({"seed": 0, "size": MAX_INDEX + 1}, context=context))


@cache
def _entries(task: str, level: int) -> Any:
    return library().create_dataset(task, **configuration(task, level))


def _entry(task: str, level: int, rng: Random) -> dict[str, Any]:
    """Returns the entry at a random index. The library seeds with seed + index, so nearby seeds would share entries."""
    entries = _entries(task, level)
    for _ in range(MAX_FAILURES):
        try:
            with redirect_stdout(io.StringIO()):  # Some generators print, which would spoil a command's JSON.
                entry = entries[between(rng, 0, MAX_INDEX)]
        except (ValueError, IndexError, RuntimeError) as error:  # A generator may give up on an unlucky draw.
            failure = str(error)
            continue
        if entry["answer"] is None or entry["answer"].strip():
            return entry
        failure = "its answer is empty"
    raise InputError(f"reasoning-gym's task {task} makes no problem at level {level}: {failure}. Use another level")


class GymTasks(GeneratedTask):
    """The entry of TASKS for all of the library's tasks. Its levels are those of the one in `dataset.options.task`."""

    def __call__(self, settings: DatasetSettings) -> GeneratedDataset:
        name = Options.of(generate, 2).checked(settings.options, "dataset.options", "the task reasoning_gym")["task"]
        with prefix_errors("dataset.options.task"):
            levels = gym_task(name).levels
        require_levels("train_levels", settings.train_levels or (), levels, f"reasoning-gym's task {name}")
        require_levels("eval_levels", settings.eval_levels or (), levels, f"reasoning-gym's task {name}")
        return GeneratedDataset(replace(self, levels=levels, train_levels=levels), settings)


REASONING_GYM = GymTasks(generate=generate, grader="reasoning_gym", train_size=1024)
