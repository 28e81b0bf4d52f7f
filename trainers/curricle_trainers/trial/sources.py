"""Opens each data set and benchmark of a plan once, and names what it holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar, cast

from curricle_datasets.catalog import open_benchmark, open_dataset
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import Versions
from curricle_datasets.dataset import Dataset
from curricle_datasets.files.splits import without_copies
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_datasets.tasks.base import GeneratedDataset
from curricle_trainers.storage.files import local_input

Split = Literal["train", "eval", "validation"]
S = TypeVar("S", bound=DatasetSettings | BenchmarkSettings)


def _local(source: S) -> S:
    paths = {name: local_input(path) for name in ("path", "eval_path") if (path := getattr(source, name, None))}
    return cast(S, source.model_copy(update=paths))


def read_problems(source: DatasetSettings | BenchmarkSettings, split: Split) -> tuple[str, list[Problem]]:
    """Returns the grader's name and the problems, which it may download. Only training keeps copies of a problem."""
    source = _local(source)
    if isinstance(source, BenchmarkSettings):
        benchmark = open_benchmark(source)
        return GRADERS.at(benchmark.grader, source.versions), without_copies(benchmark.problems())
    dataset = open_dataset(source)
    grader = GRADERS.at(dataset.grader, source.versions)
    if split == "validation":
        assert isinstance(dataset, GeneratedDataset)
        return grader, without_copies(dataset.validation())
    return grader, dataset.train() if split == "train" else without_copies(dataset.evaluation())


@dataclass(frozen=True)
class OpenDataset:
    """A data set that has been opened, with hashes of its training and its evaluation rows."""

    settings: DatasetSettings
    """Its settings, with paths that this process can open."""
    dataset: Dataset
    train_rows: str
    eval_rows: str


@dataclass(frozen=True)
class OpenBenchmark:
    """A benchmark that has been opened, with a hash of its rows."""

    settings: BenchmarkSettings
    grader: str
    rows: str


class Sources:
    """The data sets and benchmarks of one plan, each opened once."""

    def __init__(self, locate: Callable[[str], str], training: Versions | None, evaluation: Versions | None) -> None:
        """`locate` turns a path as written into one to open. The others are a folder's behaviour versions."""
        self._locate, self.training_versions, self.evaluation_versions = locate, training, evaluation
        self._datasets: dict[str, OpenDataset] = {}
        self._benchmarks: dict[BenchmarkSettings, OpenBenchmark] = {}
        self._attachments: dict[str, tuple[str, ...]] = {}

    def attachments(self, path: str) -> tuple[str, ...]:
        """Returns the images that an opened file names, relative to it."""
        return self._attachments.get(path, ())

    def dataset(self, settings: DatasetSettings) -> OpenDataset:
        """Returns the data set of settings whose paths are as written."""
        key = settings.model_dump_json()
        if key not in self._datasets:
            paths = {name: self._locate(path) for name in ("path", "eval_path") if (path := getattr(settings, name))}
            located = settings.model_copy(update=paths).under(self.training_versions)
            dataset = open_dataset(_local(located))
            self._attachments |= dataset.attachments
            rows = digest(dataset.train_identity()), digest(dataset.eval_identity())
            self._datasets[key] = OpenDataset(located, dataset, *rows)
        return self._datasets[key]

    def benchmark(self, settings: BenchmarkSettings) -> OpenBenchmark:
        """Returns the benchmark of settings whose path is as written."""
        if settings not in self._benchmarks:
            located = settings.model_copy(update={"path": settings.path and self._locate(settings.path)})
            benchmark = open_benchmark(_local(located))
            self._attachments |= benchmark.attachments
            self._benchmarks[settings] = OpenBenchmark(located, benchmark.grader, digest(benchmark.identity()))
        return self._benchmarks[settings]
