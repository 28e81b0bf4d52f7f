"""A user's data as problems, with the record of how it was read."""

from collections import Counter
from dataclasses import dataclass

from curricle_datasets.column_settings import Columns
from curricle_datasets.dataset import Attachments
from curricle_datasets.files.column_map import ColumnMap
from curricle_datasets.files.columns import header_names
from curricle_datasets.files.images import attachments
from curricle_datasets.files.rows import read_rows
from curricle_datasets.files.splits import wording
from curricle_datasets.problem import Problem
from curricle_datasets.reading import Reading
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings


@dataclass(frozen=True)
class Table:
    """The problems at one `path`, in the order of their rows."""

    column_map: ColumnMap
    problems: list[Problem]
    reading: Reading
    attachments: Attachments


def read_table(path: str, settings: DatasetSettings | BenchmarkSettings, training: ColumnMap | None = None) -> Table:
    """Returns the problems at a path. For an `eval_path`, `training` is the map of the data that it evaluates."""
    rows = read_rows(path, header_names(settings.columns or Columns()))
    column_map = ColumnMap.find(path, rows, settings, training=training)
    problems = list(map(column_map.problem, rows))
    levels = Counter(sorted(problem.difficulty for problem in problems))
    distinct = Counter(level for level, _ in sorted({(problem.difficulty, wording(problem)) for problem in problems}))
    images = attachments(path, rows, column_map.image) if column_map.image else {}
    doubtful: dict[str, tuple[int, str]] = {}
    for row, problem in zip(rows, problems, strict=True):
        for doubt in column_map.doubts(row, problem):
            count, first = doubtful.get(doubt, (0, row.place))
            doubtful[doubt] = count + 1, first
    return Table(column_map, problems, column_map.reading(levels, distinct, doubtful), images)
