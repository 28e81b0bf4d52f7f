"""Decides once how a file is read, from its column names and a sample, and then turns each row into a problem."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from curricle_datasets.column_settings import Columns
from curricle_datasets.files import columns
from curricle_datasets.files.rows import Row, column_key
from curricle_datasets.graders.grading import ALWAYS_GIVEN, Grading
from curricle_datasets.problem import Problem
from curricle_datasets.reading import Reading
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings


@dataclass(frozen=True)
class ColumnMap:
    """How the rows of one file become problems."""

    path: str
    names: tuple[str, ...]
    """The file's columns, with the fields of objects under dotted keys as well."""
    grader: str
    grading: Grading
    kept: tuple[str, ...]
    """The columns that each problem carries, for rewards and templates."""
    _old: columns.ColumnMap

    @classmethod
    def find(
        cls,
        path: str,
        sample: list[Row],
        settings: DatasetSettings | BenchmarkSettings,
        *,
        names: Iterable[str] = (),
        keep: Iterable[str] = (),
        training: Self | None = None,
    ) -> Self:
        """Returns the map of a file. Raises InputError if the settings do not fit its columns or the sample."""
        given = settings.columns or Columns()
        needed = ("problem", "answer", "difficulty", "image") if training else tuple(columns.USUAL_NAMES)
        old = columns.ColumnMap.find(path, sample, given, needed)
        grader = training.grader if training else settings.grader or old.infer_grader(sample)
        grading = Grading.of(grader, settings)
        present = tuple(dict.fromkeys([*columns.column_names(sample), *map(column_key, names)]))
        grading.require([*present, *({"trace"} & old.keys.keys())], path)
        wanted = dict.fromkeys([*grading.needs, *keep])
        kept = tuple(name for name in wanted if column_key(name) in present and name not in ALWAYS_GIVEN)
        return cls(path, present, grader, grading, kept, old)

    @property
    def image(self) -> str | None:
        """The column of images, if there is one."""
        return self._old.keys.get("image")

    def uses(self, name: str) -> bool:
        """Returns whether `problem` reads the top-level column so named in the file, or a field within it."""
        key = column_key(name)
        others = ("prompt", "quiz", "names", "ability", "cot_head", "cot_repeat_steps", "cot_foot")
        read = [*self._old.keys.values(), *map(column_key, self.kept), *others]
        return any(own == key or own.startswith(f"{key}.") for own in read)

    def problem(self, row: Row) -> Problem:
        """Returns a row's problem. Raises InputError, naming the row, if it cannot be read."""
        problem = self._old.problem(row, self.grader)
        return replace(problem, columns={name: row.get(column_key(name)) for name in self.kept})

    def reading(self, rows: Mapping[int, int], distinct: Mapping[int, int]) -> Reading:
        """Returns the record for the plan, given the file's numbers of rows and of different problems by level."""
        used = {key: field for field, key in self._old.keys.items()}
        ignored = tuple(name for name in self.names if "." not in name and not self.uses(name))
        return Reading(self.path, "question and answer", dict(rows), dict(distinct), used, ignored, self.grader, "")
