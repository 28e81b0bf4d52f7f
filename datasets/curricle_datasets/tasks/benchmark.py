"""A task's evaluation split as an entry of `eval.benchmarks`."""

from collections.abc import Sequence

from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import TASKS, Benchmark
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings


class TaskBenchmark(Benchmark):
    """The problems on which a generated task evaluates at `dataset.seed` 0. No trial on that task trains on them."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        task = settings.task or settings.name
        if settings.path or settings.columns:
            raise InputError(f"the task {task} reads no file. Remove `task`, or else `path` and `columns`")
        own = DatasetSettings(
            name=task,
            train_levels=settings.levels,
            eval_levels=settings.levels,
            eval_size=settings.size,
            grader=settings.grader,
            options=settings.options or {},
        )
        self._dataset = TASKS[TASKS.at(task, settings.versions)](own.under(settings.versions))
        if not self._dataset.eval_levels:
            raise InputError(f"the task {task} has no evaluation split. Name a published benchmark, or a file")
        self.grader, self.has_images = self._dataset.grader, self._dataset.has_images
        self._dataset.grading(settings)  # refuses a reward that names a column which the task lacks

    def identity(self) -> object:
        return self._dataset.eval_identity()

    def problems(self) -> Sequence[Problem]:
        return self._dataset.evaluation()
