"""A user's data as an entry of `eval.benchmarks`."""

from collections.abc import Sequence

import numpy as np

from curricle_datasets.checks import require_levels
from curricle_datasets.core.errors import InputError
from curricle_datasets.dataset import Benchmark
from curricle_datasets.files.selection import columns_content, content, without_copies
from curricle_datasets.files.stored import Index
from curricle_datasets.files.table import read_table
from curricle_datasets.problem import Problem
from curricle_datasets.settings import BenchmarkSettings


class FileBenchmark(Benchmark):
    """All the rows of a user's data, in their own order. They are read as those of the task `file` are."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        if settings.path is None or settings.options:
            raise InputError("a file needs `path`, and takes no `options`")
        self._table = table = read_table(settings.path, settings)
        self.grader, self.has_images = table.column_map.grader, bool(table.column_map.image)
        self.readings, self.attachments = (table.reading,), table.attachments
        require_levels("levels", settings.levels or (), table.reading.rows, table.reading.path)

        def choose() -> Index:
            index = table.index()
            index = index[np.isin(index["level"], settings.levels)] if settings.levels else index
            return without_copies(index)[: settings.size]

        self._chosen = table.remembered(choose, "benchmark", settings.levels, settings.size)

    def identity(self) -> object:
        return {"rows": content(self._chosen), "columns": columns_content(self._chosen)}

    def problems(self) -> Sequence[Problem]:
        return self._table.select(self._chosen)
