"""A user's file as an entry of `eval.benchmarks`."""

from curricle_datasets.checks import require_levels
from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import Benchmark
from curricle_datasets.files.columns import ColumnMap, header_names
from curricle_datasets.files.images import attachments
from curricle_datasets.files.rows import read_rows
from curricle_datasets.files.splits import columns_content, content, without_copies
from curricle_datasets.graders.grading import Grading
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings


class FileBenchmark(Benchmark):
    """All the rows of a user's file, in its own order. They are read as those of the task `file` are."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        path, columns = settings.path, settings.columns or Columns()
        if path is None or settings.options:
            raise InputError("a file needs `path`, and takes no `options`")
        rows = read_rows(path, header_names(columns))
        column_map = ColumnMap.find(path, rows, columns, needed=tuple(columns.non_default()))
        self.grader = settings.grader or column_map.infer_grader(rows)
        problems = column_map.problems(path, rows, self.grader, Grading.of(self.grader, settings))
        if levels := settings.levels:
            require_levels("levels", levels, {problem.difficulty for problem in problems}, path)
            problems = [problem for problem in problems if problem.difficulty in levels]
        self._problems = without_copies(problems)[: settings.size]
        if "image" in column_map.keys:
            self.has_images = True
            self.attachments = attachments(path, rows, column_map.keys["image"])

    def identity(self) -> object:
        return {"rows": content(self._problems), "columns": columns_content(self._problems)}

    def problems(self) -> list[Problem]:
        return list(self._problems)
