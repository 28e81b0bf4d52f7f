"""What a trainer and a planner need of any source of problems."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from curricle_datasets.core.registry import Registry
from curricle_datasets.problem import Problem

if TYPE_CHECKING:
    from curricle_datasets.published.hub import HubData
    from curricle_datasets.settings import BenchmarkSettings, DatasetSettings

Attachments = dict[str, tuple[str, ...]]
"""For each data file's path, the images that its rows name by a path relative to that file's folder."""
NO_ATTACHMENTS: Attachments = {}


class Dataset(ABC):
    """A task under given settings. Only `train` and `evaluation` may be slow or use the network."""

    grader: str
    train_sizes: dict[int, int]
    """Rows at each training level, in order of level."""
    eval_levels: tuple[int, ...]
    """Empty where only benchmarks evaluate."""
    has_traces: bool
    has_ratings: bool
    has_images: bool = False
    attachments: Attachments = NO_ATTACHMENTS
    hub: "HubData | None" = None
    """What `train` downloads, so that access to it can be checked beforehand."""

    @abstractmethod
    def train_identity(self) -> object:
        """JSON that changes exactly when `train` does. Never a path, or anything about evaluation."""

    @abstractmethod
    def eval_identity(self) -> object:
        """JSON that changes exactly when `evaluation` does."""

    @abstractmethod
    def train(self) -> list[Problem]: ...

    @abstractmethod
    def evaluation(self) -> list[Problem]: ...


class Benchmark(ABC):
    """A fixed set of problems that is only evaluated. Only `problems` may be slow or use the network."""

    grader: str
    has_images: bool = False
    attachments: Attachments = NO_ATTACHMENTS
    hub: "HubData | None" = None
    """What `problems` downloads, so that access to it can be checked beforehand."""

    @abstractmethod
    def identity(self) -> object:
        """JSON that changes exactly when `problems` does."""

    @abstractmethod
    def problems(self) -> list[Problem]: ...


TASKS: Registry[Callable[["DatasetSettings"], Dataset]] = Registry("task")
BENCHMARKS: Registry[Callable[["BenchmarkSettings"], Benchmark]] = Registry("benchmark")
