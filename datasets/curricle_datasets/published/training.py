"""A published training set. Benchmarks evaluate what it teaches."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from curricle_datasets.checks import prefix_errors, refuse_keys, require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import TASKS, Dataset
from curricle_datasets.files.images import attachments
from curricle_datasets.files.rows import Row, read_rows
from curricle_datasets.files.splits import ByLevel, by_level, content, shuffled, take
from curricle_datasets.problem import Problem
from curricle_datasets.published.benchmark import HEADER, IMAGE_HEADER
from curricle_datasets.published.hub import HubFile, HubSplit
from curricle_datasets.settings import DatasetSettings, spell_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSet:
    """An entry of TASKS: where a published training set lives, how a row is read, and its grader."""

    hub: HubSplit | HubFile
    read: Callable[[Row], Problem]
    grader: str
    counts: Mapping[int, int]
    """The number of rows at each level on the hub, so that a plan needs no network."""
    train_levels: tuple[int, ...]
    has_traces: bool
    has_images: bool = False
    keeps_unanswered: bool = False
    """Whether to train on rows with an empty answer, which no response can match, as version 1 of `math` did."""

    def __call__(self, settings: DatasetSettings) -> Dataset:
        return PublishedDataset(self, settings)


class PublishedDataset(Dataset):
    """A published training set under given settings. A local copy is read at once, and the hub's when first needed."""

    eval_levels = ()
    has_ratings = False

    def __init__(self, published: TrainingSet, settings: DatasetSettings) -> None:
        for key in settings.non_default("eval_levels", "eval_size", "eval_path", "holdout"):
            raise InputError(f"dataset.{key}: the task {settings.name} has no evaluation split; use eval.benchmarks")
        refuse_keys(settings, "options", "columns")
        self._published, self._seed, self._size = published, settings.seed, settings.train_size
        self.grader = settings.grader or published.grader
        self.has_traces, self.has_images = published.has_traces, published.has_images

        self._levels: ByLevel | None = None
        self.hub = None if settings.path else published.hub
        counts = published.counts
        if settings.path:
            with prefix_errors("dataset.path"):
                rows = read_rows(settings.path, IMAGE_HEADER if self.has_images else HEADER)
                self._levels = self._answered(self._read(rows))
            self.attachments = attachments(rows) if self.has_images else {}
            counts = {level: len(problems) for level, problems in self._levels.items()}
        chosen = settings.train_levels or published.train_levels
        require_levels("train_levels", chosen, counts, spell_path(settings.path) or published.hub.repository)
        self.train_sizes = {level: min(counts[level], self._size or counts[level]) for level in chosen}

        sizes = [list(pair) for pair in self.train_sizes.items()]
        self._identity = {
            "task": settings.name,
            # A local file is named by its parsed rows, so a fix changes only the ids of files that it affects.
            "version": 1 if settings.path else TASKS.version(TASKS.at(settings.name, settings.versions)),
            "grader": self.grader,
            "train": content(self.train()) if settings.path else [published.hub.identity(), self._seed, sizes],
        }

    def train_identity(self) -> object:
        return self._identity

    def eval_identity(self) -> object:
        return None

    def train(self) -> list[Problem]:
        if self._levels is None:
            self._levels = self._download()
        return take(self._levels, self.train_sizes, self._size)

    def evaluation(self) -> list[Problem]:
        return []

    def _read(self, rows: list[Row]) -> ByLevel:
        # MATH is sorted by subject, so its first rows would be no fair sample.
        return by_level(shuffled(map(self._published.read, rows), self._seed, self._published.keeps_unanswered))

    def _answered(self, levels: ByLevel) -> ByLevel:
        """Returns the rows that have a gold answer. MATH has two whose box is empty."""
        if self._published.keeps_unanswered:
            return levels
        problems = take(levels, levels, None)
        for problem in (problem for problem in problems if not problem.answer):
            log.warning("Left out a problem with an empty answer. It begins %r", problem.problem[:60])
        return by_level(problem for problem in problems if problem.answer)

    def _download(self) -> ByLevel:
        levels = self._read(self._published.hub.rows("dataset.path"))
        for level in self.train_sizes:
            found, expected = len(levels.get(level, ())), self._published.counts[level]
            if found != expected:
                raise InputError(
                    f"{self._published.hub.repository} has {found} rows at level {level}, where the plan had "
                    f"{expected}. To train on it as it now is, download it and set dataset.path."
                )
        return self._answered(levels)
