"""The interfaces through which trainers and the planner see any source of problems, and their registries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from curricle_datasets.core.registry import Registry
from curricle_datasets.graders.grading import Grading, GradingSettings
from curricle_datasets.problem import Problem
from curricle_datasets.reading import Reading

Attachments = dict[str, tuple[str, ...]]
"""For each data file's path, the images that its rows name by a path relative to that file's folder."""
NO_ATTACHMENTS: Attachments = {}


class HubData(Protocol):
    """Data that is fetched from the Hugging Face hub when it is first read."""

    @property
    def repository(self) -> str:
        """The data set's name on the hub."""

    def rows(self, path_key: str) -> list[Any]:
        """Returns the rows, from the cache or else the hub. Errors name `path_key`, the setting for a local copy."""

    def check(self) -> str:
        """Returns where the rows would come from, or raises InputError. It downloads nothing."""


class Dataset(ABC):
    """A task's training and evaluation problems, under given settings.

    The planner opens one for every trial, so only `train` and `evaluation` may be slow or use the network.
    """

    grader: str
    """The name of the grader of its problems."""
    train_sizes: dict[int, int]
    """The number of problems at each training level, in order of level."""
    eval_levels: tuple[int, ...]
    """The levels that are evaluated. Empty where only benchmarks evaluate."""
    has_traces: bool
    """Whether the training problems have worked solutions."""
    has_ratings: bool
    """Whether the training problems have a difficulty from 0 to 100."""
    has_images: bool = False
    columns: Collection[str] = ()
    """The names of its problems' further values, which a reward may ask for."""
    column_hashes: tuple[str | None, str | None] = (None, None)
    """Hashes of the columns that rewards name, in training and in evaluation, where the identities lack them."""
    attachments: Attachments = NO_ATTACHMENTS
    readings: tuple[Reading, ...] = ()
    """How the user's data was read: that of `path`, and then that of `eval_path`."""
    hub: HubData | None = None
    """What `train` downloads, so that access to it can be checked beforehand."""

    def grading(self, settings: GradingSettings) -> Grading:
        """Returns its rewards under these settings. Raises InputError if one names a column that it lacks."""
        grading = Grading.of(self.grader, settings)
        grading.require([*self.columns, "trace"] if self.has_traces else self.columns, "this task")
        return grading

    @abstractmethod
    def train_identity(self) -> object:
        """Returns JSON that changes exactly when `train` does. It holds no path, and nothing about evaluation."""

    @abstractmethod
    def eval_identity(self) -> object:
        """Returns JSON that changes exactly when `evaluation` does."""

    @abstractmethod
    def train(self) -> Sequence[Problem]:
        """Returns the training problems, in order of level. Those of a large set are read as they are asked for."""

    @abstractmethod
    def evaluation(self) -> Sequence[Problem]:
        """Returns the evaluation problems, in order of level."""


class Benchmark(ABC):
    """A fixed set of problems that is only evaluated. Only `problems` may be slow or use the network."""

    grader: str
    has_images: bool = False
    attachments: Attachments = NO_ATTACHMENTS
    readings: tuple[Reading, ...] = ()
    """How the user's data was read."""
    hub: HubData | None = None
    """What `problems` downloads, so that access to it can be checked beforehand."""

    @abstractmethod
    def identity(self) -> object:
        """Returns JSON that changes exactly when `problems` does."""

    @abstractmethod
    def problems(self) -> Sequence[Problem]:
        """Returns the problems, in their published order."""


TASKS: Registry[Callable[..., Dataset]] = Registry("task")
"""The tasks by name. Each entry makes a Dataset from a `DatasetSettings`."""
BENCHMARKS: Registry[Callable[..., Benchmark]] = Registry("benchmark")
"""The benchmarks by name. Each entry makes a Benchmark from a `BenchmarkSettings`."""
