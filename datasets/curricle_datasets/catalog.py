"""Opens tasks, benchmarks and graders by name."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from curricle_datasets.core.errors import InputError, sentences, suggest
from curricle_datasets.core.section import spell_levels
from curricle_datasets.dataset import BENCHMARKS, TASKS, Benchmark, Dataset
from curricle_datasets.files.benchmark import FileBenchmark
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_datasets.tasks import mixture  # noqa: F401 (it registers itself)
from curricle_datasets.tasks.base import GeneratedTask
from curricle_datasets.tasks.benchmark import TaskBenchmark


def open_dataset(settings: DatasetSettings) -> Dataset:
    """Returns the task that the settings name, at the version that they keep to."""
    return TASKS[TASKS.at(settings.name, settings.versions)](settings)


def open_benchmark(settings: BenchmarkSettings) -> Benchmark:
    """Returns the benchmark that the settings name."""
    if settings.is_published:
        benchmark = BENCHMARKS[settings.name](settings)
        Grading.of(benchmark.grader, settings, f"eval.benchmarks: {settings.name}").require((), settings.name)
        return benchmark
    is_file = settings.task == "file" or (settings.path and not settings.task)
    try:
        return FileBenchmark(settings) if is_file else TaskBenchmark(settings)
    except InputError as error:
        # These are read by the code of `dataset`, whose messages name that section's keys.
        cause = re.sub(r"(^|set )dataset\.(train_|eval_)?", r"\1", str(error))
        raise type(error)(f"eval.benchmarks: {settings.name}: {cause}") from None


def sample_problems(task: str, level: int, n: int, seed: int, options: dict[str, Any]) -> list[Problem]:
    """Returns the first `n` training problems of one level of a generated task."""
    entry = TASKS[task]
    if not isinstance(entry, GeneratedTask):
        generated = [name for name in TASKS.versions if isinstance(TASKS[name], GeneratedTask)]
        raise InputError(f"the task {task} reads its problems. Those that generate: {', '.join(generated)}")
    if level not in entry.levels:
        raise InputError(f"the task {task} has no level {level}. It has {spell_levels(sorted(entry.levels))}.")
    if n < 0 or not 0 <= seed < 2**63:
        raise InputError("the number of problems and the seed must be 0 or more, and the seed below 2^63")
    dataset = entry(DatasetSettings(name=task, train_levels=(level,), seed=seed, options=options))
    return list(islice(dataset.stream("train", level), n))


def grader_of(name: str) -> str:
    """Returns the name of the grader of a task or a benchmark, or of the grader that is so named."""
    for registry in (TASKS, BENCHMARKS):
        with suppress(InputError):
            return GRADERS.canonical(getattr(registry[name], "grader", name))
    with suppress(InputError):
        return GRADERS.canonical(name)
    graded = [task for task in TASKS.versions if hasattr(TASKS[task], "grader")]
    known = dict.fromkeys([*graded, *BENCHMARKS.versions, *GRADERS.versions])
    raise InputError(sentences(f"{name!r} names no grader.", suggest(name, known), f"Known: {', '.join(known)}"))
