"""A published test set."""

from collections.abc import Callable
from dataclasses import dataclass

from curricle_datasets.checks import prefix_errors
from curricle_datasets.dataset import BENCHMARKS, Benchmark
from curricle_datasets.files.images import IMAGE_NAMES, attachments
from curricle_datasets.files.rows import Row, read_rows
from curricle_datasets.files.splits import content
from curricle_datasets.problem import Problem
from curricle_datasets.published.hub import HubFile, HubSplit
from curricle_datasets.settings import BenchmarkSettings

HEADER = ("problem", "question", "answer", "solution", "level", "correct_answer")
"""Column names by which a CSV file's header is told from a title above it."""
IMAGE_HEADER = (*IMAGE_NAMES, "instruction", "gt_action", "gt_bbox")


@dataclass(frozen=True)
class EvaluationSet:
    """An entry of BENCHMARKS: where a published test set lives, how a row is read, and its grader."""

    hub: HubSplit | HubFile
    read: Callable[[Row], Problem]
    grader: str = "math"
    has_images: bool = False

    def __call__(self, settings: BenchmarkSettings) -> Benchmark:
        return PublishedBenchmark(self, settings)


class PublishedBenchmark(Benchmark):
    """A published test set under given settings. A local copy is read at once, and the hub's when first needed."""

    def __init__(self, published: EvaluationSet, settings: BenchmarkSettings) -> None:
        self.grader, self.has_images = published.grader, published.has_images
        self._published, self._size = published, settings.size
        self._identity: dict[str, object] = {
            "benchmark": settings.name,
            "version": BENCHMARKS.versions[settings.name],
        }
        self._problems: list[Problem] | None = None
        if settings.path:
            with prefix_errors(f"eval.benchmarks: path of {settings.name}"):
                rows = read_rows(settings.path, IMAGE_HEADER if self.has_images else HEADER, evaluated=True)
                self._problems = self._read(rows)
            self.attachments = attachments(rows) if self.has_images else {}
            self._identity["rows"] = content(self._problems)
        else:
            self.hub = published.hub
            self._identity |= {"hub": published.hub.identity(), "size": settings.size}

    def identity(self) -> object:
        return self._identity

    def problems(self) -> list[Problem]:
        if self._problems is None:
            self._problems = self._read(self._published.hub.rows("`path` on the benchmark"))
        return list(self._problems)

    def _read(self, rows: list[Row]) -> list[Problem]:
        return [self._published.read(row) for row in rows[: self._size]]
