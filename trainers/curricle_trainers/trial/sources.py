"""Opens each data set and benchmark of a plan once, and names what it holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from curricle_datasets.catalog import open_benchmark, open_dataset
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import Versions
from curricle_datasets.dataset import Dataset
from curricle_datasets.files.splits import without_copies
from curricle_datasets.graders.grading import Grading
from curricle_datasets.problem import Problem
from curricle_datasets.reading import Reading
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings, ProblemSource
from curricle_datasets.tasks.base import GeneratedDataset
from curricle_trainers.storage.files import local_input

Split = Literal["train", "eval", "validation"]
S = TypeVar("S", bound=ProblemSource)


def _relocated(source: S, locate: Callable[[str], str]) -> S:
    """Returns settings with `locate` applied to each of their paths, those of a mixture's sources too."""
    update: dict[str, object] = {}
    for key in ("path", "eval_path"):
        if path := getattr(source, key, None):
            update[key] = locate(path) if isinstance(path, str) else tuple(map(locate, path))
    if isinstance(source, DatasetSettings):
        update["sources"] = tuple(_relocated(own, locate) for own in source.sources)
    return source.model_copy(update=update)


def _local(source: S) -> S:
    return _relocated(source, local_input)


def read_graded(source: DatasetSettings | BenchmarkSettings, split: Split) -> tuple[Grading, Sequence[Problem]]:
    """Returns the grading and the problems, which it may download. Only training keeps copies of a problem."""
    source = _local(source)
    if isinstance(source, BenchmarkSettings):
        benchmark = open_benchmark(source)
        return Grading.of(benchmark.grader, source), without_copies(benchmark.problems())
    dataset = open_dataset(source)
    grading = dataset.grading(source)
    if split == "validation":
        assert isinstance(dataset, GeneratedDataset)
        return grading, without_copies(dataset.validation())
    return grading, dataset.train() if split == "train" else without_copies(dataset.evaluation())


def read_problems(source: DatasetSettings | BenchmarkSettings, split: Split) -> tuple[str, Sequence[Problem]]:
    """Returns the grader's name and the problems, as `read_graded` finds them."""
    grading, problems = read_graded(source, split)
    return grading.grader, problems


@dataclass(frozen=True)
class OpenDataset:
    """A data set that has been opened, with hashes of its training and its evaluation rows."""

    settings: DatasetSettings
    """Its settings, with paths that this process can open."""
    dataset: Dataset
    train_rows: str
    eval_rows: str
    grading: Grading
    """Its rewards, at the versions with which the folder trains."""
    shown: tuple[str, ...]
    """The names in `prompt.template` that its columns fill."""


@dataclass(frozen=True)
class OpenBenchmark:
    """A benchmark that has been opened, with a hash of its rows."""

    settings: BenchmarkSettings
    grader: str
    rows: str
    has_images: bool
    shown: tuple[str, ...]
    """The names in `prompt.template` that its columns fill."""
    readings: tuple[Reading, ...]


def _filled(settings: DatasetSettings | BenchmarkSettings, read: Callable[[], Sequence[Problem]]) -> tuple[str, ...]:
    """Returns the names that the problems show. Only a file has such columns, and every row of it has the same."""
    first = read()[:1] if settings.shown and settings.path else ()
    return tuple(name for problem in first for name, _ in problem.shown if name in settings.shown)


class Sources:
    """The data sets and benchmarks of one plan, each opened once."""

    def __init__(self, locate: Callable[[str], str], training: Versions | None, evaluation: Versions | None) -> None:
        """`locate` turns a path as written into one to open. The others are a folder's behaviour versions."""
        self._locate, self.training_versions, self.evaluation_versions = locate, training, evaluation
        self._datasets: dict[str, OpenDataset] = {}
        self._benchmarks: dict[str, OpenBenchmark] = {}
        self._attachments: dict[str, tuple[str, ...]] = {}

    def attachments(self, path: str) -> tuple[str, ...]:
        """Returns the images that an opened file names, relative to it."""
        return self._attachments.get(path, ())

    def dataset(self, settings: DatasetSettings) -> OpenDataset:
        """Returns the data set of settings whose paths are as written."""
        key = f"{settings.model_dump_json()} {settings.shown}"
        if key not in self._datasets:
            located = _relocated(settings, self._locate).under(self.training_versions)
            dataset = open_dataset(_local(located))
            self._attachments |= dataset.attachments
            grading = dataset.grading(located)
            train_rows, eval_rows = digest(dataset.train_identity()), digest(dataset.eval_identity())
            if columns := dataset.column_hashes[1]:
                eval_rows = digest(eval_rows, columns)
            shown = _filled(settings, dataset.train)
            if settings.eval_path and (lacking := sorted({*shown} - {*_filled(settings, dataset.evaluation)})):
                raise InputError(f"prompt.template names {lacking[0]}, and dataset.eval_path has no such column")
            self._datasets[key] = OpenDataset(located, dataset, train_rows, eval_rows, grading, shown)
        return self._datasets[key]

    def trained(self, settings: DatasetSettings) -> list[OpenDataset]:
        """Returns the sources of a mixture that have any weight, or else the one data set."""
        parts = [part for name, part in settings.parts().items() if settings.weights.get(name, 1)]
        return [self.dataset(own) for own in parts or [settings]]

    def benchmark(self, settings: BenchmarkSettings) -> OpenBenchmark:
        """Returns the benchmark of settings whose path is as written."""
        key = f"{settings.model_dump_json()} {settings.shown}"
        if key not in self._benchmarks:
            located = _relocated(settings, self._locate).under(self.evaluation_versions)
            benchmark = open_benchmark(_local(located))
            self._attachments |= benchmark.attachments
            rows = digest(benchmark.identity())
            shown = _filled(settings, benchmark.problems)
            self._benchmarks[key] = OpenBenchmark(
                located, benchmark.grader, rows, benchmark.has_images, shown, benchmark.readings
            )
        return self._benchmarks[key]
