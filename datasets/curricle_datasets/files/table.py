"""A user's data as problems. A small set is held in memory, and a large one is read once into the cache."""

import hashlib
import shutil
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.cache import cache_folder, file_hash, is_hashed, is_writable, locked, recall, remember
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.registry import versions_in_force
from curricle_datasets.dataset import Attachments
from curricle_datasets.files import limits, sample
from curricle_datasets.files.column_map import ColumnMap
from curricle_datasets.files.columns import column_names, header_names
from curricle_datasets.files.doubts import UNSEEN
from curricle_datasets.files.images import attachments
from curricle_datasets.files.rows import Row, column_key, scan
from curricle_datasets.files.shards import Shards, find_shards
from curricle_datasets.files.stored import INDEX, Index, ProblemFile, StoredProblems, entry, store
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Problem
from curricle_datasets.reading import Reading
from curricle_datasets.settings import BenchmarkSettings, DataPath, DatasetSettings

T = TypeVar("T")
Settings = DatasetSettings | BenchmarkSettings

NOT_READING = {
    *("name", "task", "path", "eval_path", "seed", "holdout", "filter", "max_prompt_tokens", "grader_timeout"),
    *("train_levels", "eval_levels", "levels", "train_size", "eval_size", "size"),
    *("samples", "max_tokens", "temperature", "top_p", "rewards", "grader_options"),
}
"""The settings whose values cannot change the problem that a row becomes. Trials that differ in them share a cache."""


@dataclass(frozen=True)
class Table:
    """The problems at one `path`, in the order of their rows."""

    column_map: ColumnMap
    reading: Reading
    attachments: Attachments
    key: Callable[[], str]
    """Returns a hash of its files and of all that decides how they are read."""
    index: Callable[[], Index]
    """Returns an entry for each problem. For a large set that takes memory in proportion to its rows."""
    problems: list[Problem] | ProblemFile
    """Each at the `place` in its entry."""

    def select(self, index: Index) -> Sequence[Problem]:
        """Returns the problems of some entries. Those of a large set are read when they are asked for."""
        if isinstance(self.problems, ProblemFile):
            return StoredProblems(self.problems, index)
        return [self.problems[place] for place in index["place"].tolist()]

    def remembered(self, compute: Callable[[], T], *key: object) -> T:
        """Returns what `compute` does, which must follow from the problems and `key`. For a large set it is cached."""
        if not isinstance(self.problems, ProblemFile):
            return compute()
        file = self.problems.path.with_suffix(f".{digest(key)}")
        if (value := recall(file)) is None:
            remember(file, value := compute())
        return value

    @property
    def version(self) -> str:
        """What a cached value that holds this table's entries must name in its key."""
        return self.problems.path.name if isinstance(self.problems, ProblemFile) else digest(self.index().data.hex())


def read_table(path: DataPath, settings: Settings, training: Table | None = None) -> Table:
    """Returns the problems at a path. For an `eval_path`, `training` is the data that it evaluates."""
    shards = find_shards(path, evaluated=bool(training) or isinstance(settings, BenchmarkSettings))
    reader = _Reader(shards, settings, training)
    table = reader.cached() or reader.read()
    notes, warnings = (*shards.notes, *table.reading.notes), (*shards.warnings, *table.reading.warnings)
    return replace(table, reading=replace(table.reading, path=shards.name, notes=notes, warnings=warnings))


class _Reader:
    def __init__(self, shards: Shards, settings: Settings, training: Table | None) -> None:
        self._shards, self._settings, self._training = shards, settings, training
        self._expected = header_names(settings.columns or Columns())

    def cached(self) -> Table | None:
        """Returns the table from the cache, unless even looking would mean reading a large file."""
        with suppress(OSError):
            if all(map(is_hashed, self._shards.files)):
                return _load(self._folder())
        return None

    def read(self) -> Table:
        """Returns the table from the files."""
        rows, whole = sample.head(scan(self._shards, self._expected))
        if whole:
            return self._in_memory(self._find(rows), rows)
        names = column_names(rows)
        try:
            first = self._find(rows)
        except InputError:  # the first rows may be no fair sample
            first = None
        del rows
        # An image file can change while the row that names it does not.
        if (first and first.image) or not is_writable(cache_folder("problems")):
            column_map = self._survey(first, names)
            return self._in_memory(column_map, self._rows(column_map))
        folder = self._folder()
        with locked(folder):
            if table := _load(folder):
                return table
            column_map = self._survey(first, names)
            if column_map.image:
                return self._in_memory(column_map, self._rows(column_map))
            return self._into_cache(column_map, folder)

    def _find(self, rows: list[Row], names: Iterable[str] = ()) -> ColumnMap:
        training = self._training.column_map if self._training else None
        return ColumnMap.find(self._shards.name, rows, self._settings, names=names, training=training)

    def _survey(self, first: ColumnMap | None, names: list[str]) -> ColumnMap:
        """Returns the map of a large set. `first` is that of its first rows, in which a column may still be blank."""
        telling = {key.partition(".")[0] for key in (*self._expected, *UNSEEN)}

        def uses(name: str) -> bool:
            return first is None or first.uses(name) or column_key(name).partition(".")[0] in telling

        return self._find(sample.spread(scan(self._shards, self._expected, uses)), names)

    def _rows(self, column_map: ColumnMap) -> Iterable[Row]:
        return (Row(*found) for found in scan(self._shards, self._expected, column_map.uses))

    def _in_memory(self, column_map: ColumnMap, rows: Iterable[Row]) -> Table:
        problems: list[Problem] = []
        tally, size, pictured = _Tally(column_map), 0, []
        for row in rows:
            problems.append(problem := tally.add(row, len(problems)))
            size += limits.size_of(vars(problem))
            limits.check_size(self._shards.name, held=size)
            if column_map.image:
                pictured.append(Row(row.place, {column_map.image: row.get(column_map.image)}, row.file))
        images = attachments(pictured, column_map.image)
        return Table(column_map, tally.reading(), images, self._key, tally.index, problems)

    def _into_cache(self, column_map: ColumnMap, folder: Path) -> Table:
        shutil.rmtree(folder, ignore_errors=True)  # what a killed or a damaged build has left
        path, tally, size = folder / uuid.uuid4().hex, _Tally(column_map), 0
        try:
            folder.mkdir(exist_ok=True)
            with path.open("wb") as file:
                for row in self._rows(column_map):
                    size += store(file, tally.add(row, size))
                    limits.check_size(self._shards.name, size=size)
            path.with_suffix(".index").write_bytes(tally.entries)
            record = column_map, tally.reading(), path.name, size, hashlib.sha256(tally.entries).digest()
            remember(folder / "table", record)
            return _opened(folder, *record)
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, OSError):
                remedy = "Free some space, or set XDG_CACHE_HOME to another folder"
                raise InputError(f"cannot cache the problems in {folder.parent}: {error.strerror}. {remedy}") from None
            raise

    def _folder(self) -> Path:
        return cache_folder("problems") / self._key()

    def _key(self) -> str:
        settings, shards = self._settings, self._shards
        files = [[file_hash(file), file.suffixes[-2:], shards.partition(file)] for file in shards.files]
        values = settings.model_dump(mode="json", exclude=NOT_READING)
        named = [*sorted(settings.rewards or {}), *sorted(settings.grader_options or {})]
        plugins = {name: version for name, version in GRADERS.versions.items() if isinstance(version, str)}
        code = [_code_version(), versions_in_force(settings.versions), plugins]
        return digest(files, values, named, settings.shown, code, self._training and self._training.key())


class _Tally:
    """Turns rows into problems, and keeps their index and the count of each doubt with the first row that raised it."""

    def __init__(self, column_map: ColumnMap) -> None:
        self._column_map, self.entries = column_map, bytearray()
        self._doubts: dict[str, tuple[int, str]] = {}

    def add(self, row: Row, place: int) -> Problem:
        problem = self._column_map.problem(row)
        self.entries += entry(problem, place)
        for doubt in self._column_map.doubts(row, problem):
            count, first = self._doubts.get(doubt, (0, row.place))
            self._doubts[doubt] = count + 1, first
        return problem

    def index(self) -> Index:
        return np.frombuffer(self.entries, INDEX)

    def reading(self) -> Reading:
        index = self.index()
        wordings = {level: index["wording"][index["level"] == level] for level in np.unique(index["level"]).tolist()}
        rows = {level: len(own) for level, own in wordings.items()}
        distinct = {level: len(np.unique(own)) for level, own in wordings.items()}
        return self._column_map.reading(rows, distinct, self._doubts)


def _load(folder: Path) -> Table | None:
    with suppress(OSError):
        if (record := recall(folder / "table")) and (folder / record[2]).stat().st_size == record[3]:
            return _opened(folder, *record) if (folder / f"{record[2]}.index").exists() else None
    return None


def _opened(folder: Path, column_map: ColumnMap, reading: Reading, name: str, size: int, checksum: bytes) -> Table:
    def index() -> Index:
        entries = (folder / f"{name}.index").read_bytes()
        if hashlib.sha256(entries).digest() != checksum:
            shutil.rmtree(folder, ignore_errors=True)
            raise InputError(f"{folder} in the cache was damaged. It has been removed, so the next run makes it anew")
        return np.frombuffer(entries, INDEX)

    return Table(column_map, reading, {}, lambda: folder.name, index, ProblemFile(folder / name))


@cache
def _code_version() -> str:
    """Returns a hash of this package's source, so that no cache outlives the code that filled it."""
    return digest([file_hash(file) for file in sorted(Path(__file__).parent.parent.rglob("*.py"))])
