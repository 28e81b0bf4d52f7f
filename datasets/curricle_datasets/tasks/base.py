"""Tasks whose problems come from a function of a level and a random stream."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from operator import attrgetter
from random import Random

from pydantic_core import to_jsonable_python

from curricle_datasets.checks import refuse_keys, require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.core.options import Options
from curricle_datasets.core.section import MAX_LEVEL
from curricle_datasets.dataset import TASKS, Dataset
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Problem
from curricle_datasets.settings import DatasetSettings

SPLITS = ("train",) * 8 + ("eval", "validation")
"""The split that owns each tenth of all possible problems."""

MAX_MISSES = 2000
"""Draws in a row without a new problem, after which a level counts as used up."""


def split_of(split_key: str) -> str:
    """Returns the split to which a problem belongs. It follows from a hash of the key, and from no seed or size."""
    return SPLITS[int.from_bytes(hashlib.sha256(split_key.encode()).digest()[:8]) % len(SPLITS)]


@dataclass(frozen=True)
class GeneratedTask:
    """An entry of TASKS whose problems are generated. Its levels and sizes are the defaults of `dataset`'s settings."""

    generate: Callable[..., Problem]
    """Makes one problem: (level, rng, **options) -> Problem. Its further parameters are the task's `options`."""
    grader: str = "mathgap"
    train_levels: Sequence[int] = (1,)
    eval_levels: Sequence[int] | None = None
    """The levels to evaluate. Unset, the task's own `train_levels`."""
    train_size: int = 4096
    eval_size: int = 128
    levels: Sequence[int] = range(MAX_LEVEL + 1)
    """The levels that `generate` can make."""
    split_key: Callable[[Problem], str] = attrgetter("asked")
    """Returns the key that decides a problem's split, so that problems with one key are never on both sides."""
    disjoint: bool = True
    """Whether training and evaluation are kept apart. False is for a task with too few problems to split."""

    def __call__(self, settings: DatasetSettings) -> "GeneratedDataset":
        return GeneratedDataset(self, settings)


class GeneratedDataset(Dataset):
    """A generated task under given settings. Each split and level has a random stream of its own."""

    def __init__(self, task: GeneratedTask, settings: DatasetSettings) -> None:
        refuse_keys(settings, "path", "eval_path", "columns", "holdout")
        self._task, self._name, self._seed = task, settings.name, settings.seed
        self._version = TASKS.versions[settings.name]
        self._options = Options.of(task.generate, 2).checked(
            settings.options, "dataset.options", f"the task {settings.name}"
        )
        self.grader = GRADERS.canonical(settings.grader or task.grader)

        train_levels = sorted(settings.train_levels or task.train_levels)
        self.eval_levels = tuple(sorted(settings.eval_levels or task.eval_levels or task.train_levels))
        require_levels("train_levels", train_levels, task.levels, f"the task {self._name}")
        require_levels("eval_levels", self.eval_levels, task.levels, f"the task {self._name}")
        self.train_sizes = dict.fromkeys(train_levels, settings.train_size or task.train_size)
        self._eval_sizes = dict.fromkeys(self.eval_levels, settings.eval_size or task.eval_size)

        example = self._draw(train_levels[0], Random(0))
        self.has_traces = example.trace is not None or example.completion is not None
        self.has_ratings = example.rating is not None
        self.has_images = example.image is not None
        self.columns = tuple(example.columns)

    def train_identity(self) -> object:
        return self._identity("train", self.train_sizes)

    def eval_identity(self) -> object:
        return self._identity("eval", self._eval_sizes)

    def train(self) -> list[Problem]:
        return self._problems("train", self.train_sizes)

    def evaluation(self) -> list[Problem]:
        return self._problems("eval", self._eval_sizes)

    def validation(self) -> list[Problem]:
        """Returns as many problems as `evaluation` does, from a third split."""
        return self._problems("validation", self._eval_sizes)

    def _identity(self, split: str, sizes: dict[int, int]) -> object:
        return {
            "task": self._name,
            "version": self._version,
            "grader": self.grader,
            "options": to_jsonable_python(self._options),
            "seed": self._seed,
            split: [list(pair) for pair in sizes.items()],
        }

    def _problems(self, split: str, sizes: dict[int, int]) -> list[Problem]:
        return [row for level, size in sizes.items() for row in islice(self.stream(split, level), size)]

    def stream(self, split: str, level: int) -> Iterator[Problem]:
        """Yields a level's problems without end: all different until the level is used up, then the same again."""
        # Options stay out of the seed, so that one which only changes the trace keeps the problems.
        rng = Random(derive_seed(self._name, self._seed, level, split))
        found: dict[str, Problem] = {}
        misses = 0
        while misses < MAX_MISSES:
            problem = self._draw(level, rng)
            misses += 1
            ours = not self._task.disjoint or split_of(self._task.split_key(problem)) == split
            if ours and problem.asked not in found:
                found[problem.asked] = problem
                misses = 0
                yield problem
        if not found:
            raise InputError(
                f"dataset.{split}_levels: level {level} of the task {self._name} has too few different "
                f"problems to keep training and evaluation apart: none of {MAX_MISSES} fell to {split}. "
                "Vary the problems more, or define the task with disjoint=False."
            )
        yield from cycle(found.values())

    def _draw(self, level: int, rng: Random) -> Problem:
        problem = self._task.generate(level, rng, **self._options)
        if not isinstance(problem, Problem):
            raise InputError(f"the task {self._name} must return a Problem, not {type(problem).__name__}")
        if problem.difficulty == level and isinstance(problem.answer, str):
            return problem
        return replace(problem, difficulty=level, answer=str(problem.answer))
