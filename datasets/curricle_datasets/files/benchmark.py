"""A user's file as an entry of `eval.benchmarks`."""

from curricle_datasets.checks import require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import Benchmark
from curricle_datasets.files.splits import columns_content, content, without_copies
from curricle_datasets.files.table import read_table
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings


class FileBenchmark(Benchmark):
    """All the rows of a user's file, in its own order. They are read as those of the task `file` are."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        path = settings.path
        if path is None or settings.options:
            raise InputError("a file needs `path`, and takes no `options`")
        table = read_table(path, settings)
        self.grader, self.has_images = table.column_map.grader, bool(table.column_map.image)
        self.readings, self.attachments, problems = (table.reading,), table.attachments, table.problems
        if levels := settings.levels:
            require_levels("levels", levels, {problem.difficulty for problem in problems}, path)
            problems = [problem for problem in problems if problem.difficulty in levels]
        self._problems = without_copies(problems)[: settings.size]

    def identity(self) -> object:
        return {"rows": content(self._problems), "columns": columns_content(self._problems)}

    def problems(self) -> list[Problem]:
        return list(self._problems)
