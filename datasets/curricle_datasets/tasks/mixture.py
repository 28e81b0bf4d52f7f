"""The task `mixture`: several data sets, trained on together in given proportions."""

import math
import re
from dataclasses import fields
from itertools import cycle, islice

from curricle_datasets.checks import refuse_keys
from curricle_datasets.core.errors import InputError, suggest
from curricle_datasets.dataset import TASKS, Dataset
from curricle_datasets.graders.grading import Grading, GradingSettings, SourcedProblem
from curricle_datasets.problem import Problem
from curricle_datasets.settings import MIXTURE, DatasetSettings

MAX_ROWS = 1_000_000
"""The most rows at one level."""


class Mixture(Dataset):
    """Rows from each source, in proportion to its weight at every level, so that the weights hold in any curriculum.

    A source that lacks a level fills its part of that level from its own nearest. The mixture has no evaluation
    split: each source is evaluated by itself.
    """

    eval_levels = ()

    def __init__(self, settings: DatasetSettings) -> None:
        refuse_keys(settings, "path", "eval_path", "columns", "holdout", "options", "eval_levels")
        for key in settings.non_default("grader", "grader_options", "rewards"):
            raise InputError(f"dataset.{key}: each source of a mixture has its own, so set it in dataset.sources")
        self._weights = _fractions(settings)
        opened = {name: _open(name, part) for name, part in settings.parts().items()}
        self._sources = {name: opened[name][0] for name in self._weights}
        self._gradings = {name: opened[name][1] for name in self._weights}
        sources = list(self._sources.values())
        self.grader = sources[0].grader
        self.has_traces = all(source.has_traces for source in sources)
        self.has_ratings = all(source.has_ratings for source in sources)
        self.has_images = any(source.has_images for source in sources)
        self.hub = next((source.hub for source in sources if source.hub), None)

        graded = [source for source in sources if len(source.train_sizes) > 1] or sources[:1]
        levels = settings.train_levels or sorted({level for source in graded for level in source.train_sizes})
        if missing := [level for level in levels if not any(level in source.train_sizes for source in sources)]:
            raise InputError(f"dataset.train_levels: no source trains on level {missing[0]}; see their train_levels")
        self._counts = {level: self._apportion(level, settings.train_size) for level in levels}
        self.train_sizes = {level: sum(counts.values()) for level, counts in self._counts.items()}

    def _apportion(self, level: int, size: int | None) -> dict[str, int]:
        """Returns each source's rows at a level. With no `size`, there are just enough to use every problem."""
        available = {name: own.train_sizes[_nearest(own, level)] for name, own in self._sources.items()}
        size = size or max(math.ceil(round(available[name] / weight, 6)) for name, weight in self._weights.items())
        if size > MAX_ROWS:
            raise InputError(f"dataset.weights: they take {size:,} rows a level to use all; set dataset.train_size")
        exact = {name: round(size * weight, 6) for name, weight in self._weights.items()}
        counts = {name: math.floor(rows) for name, rows in exact.items()}
        for name in sorted(exact, key=lambda name: counts[name] - exact[name])[: size - sum(counts.values())]:
            counts[name] += 1
        if bare := [name for name, count in counts.items() if not count]:
            raise InputError(f"dataset.train_size: {size} rows a level leave {bare[0]} none at its weight; raise it")
        return counts

    def grading(self, settings: GradingSettings) -> Grading:
        """Returns the first source's grading, which gives the range. Each problem carries its own."""
        return next(iter(self._gradings.values()))

    def train_identity(self) -> object:
        sources = [source.train_identity() for source in self._sources.values()]
        counts = [[level, *counts.values()] for level, counts in self._counts.items()]
        return {"task": MIXTURE, "version": TASKS.versions[MIXTURE], "sources": sources, "counts": counts}

    def eval_identity(self) -> object:
        return None

    def train(self) -> list[Problem]:
        problems = {name: source.train() for name, source in self._sources.items()}
        rows: list[Problem] = []
        for level, counts in self._counts.items():
            for name, count in counts.items():
                nearest = _nearest(self._sources[name], level)
                own = (_placed(p, level, self._gradings[name]) for p in problems[name] if p.difficulty == nearest)
                rows += islice(cycle(own), count)
        return rows

    def evaluation(self) -> list[Problem]:
        return []


def _fractions(settings: DatasetSettings) -> dict[str, float]:
    """Returns the fraction of the rows that each source with any weight supplies."""
    names = [source.name for source in settings.sources]
    if not names or len(set(names)) < len(names):
        raise InputError("dataset.sources: a mixture needs a list of sources, each with a name of its own")
    for name in settings.weights:
        if name not in names:
            hint = suggest(name, names) or f"The sources are {', '.join(names)}"
            raise InputError(f"dataset.weights.{name}: there is no such source. {hint}")
    weights = {name: settings.weights.get(name, 1.0) for name in names}
    if not (total := sum(weights.values())):
        raise InputError("dataset.weights: at least one must be above 0")
    return {name: weight / total for name, weight in weights.items() if weight}


def _open(name: str, settings: DatasetSettings) -> tuple[Dataset, Grading]:
    try:
        dataset = TASKS[TASKS.at(settings.name, settings.versions)](settings)
        return dataset, dataset.grading(settings)
    except InputError as error:
        cause = re.sub(r"(^|set )dataset\.", r"\1", str(error))
        raise type(error)(f"dataset.sources: {name}: {cause}") from None


def _nearest(source: Dataset, level: int) -> int:
    return min(source.train_sizes, key=lambda own: abs(own - level))


def _placed(problem: Problem, level: int, grading: Grading) -> SourcedProblem:
    """Returns a source's problem at a level of the mixture. A reward that names `difficulty` still gets its own."""
    values = {field.name: getattr(problem, field.name) for field in fields(Problem)}
    values |= {"difficulty": level, "columns": {"difficulty": problem.difficulty, **problem.columns}}
    return SourcedProblem(**values, grading=grading)


TASKS.add(MIXTURE, Mixture)
