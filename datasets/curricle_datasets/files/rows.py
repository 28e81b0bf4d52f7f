"""A row of a user's data, and the reading of rows from files of any format."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.files import limits
from curricle_datasets.files.columnar import COLUMNAR, declared_rows, read_columnar
from curricle_datasets.files.compression import DAMAGE, format_suffix
from curricle_datasets.files.records import column_key as column_key
from curricle_datasets.files.shards import UNREAD, Shards, find_shards
from curricle_datasets.files.text import read_text
from curricle_datasets.picture import Picture

Found = tuple[str, dict[str, Any], Path]
"""What a `Row` is made from: its place, its record and its file."""
LFS_POINTER = b"version https://git-lfs"


class Row(dict[str, Any]):
    """One row of a file: its values by `column_key`, with the fields of nested objects under dotted keys as well."""

    def __init__(self, place: str, record: dict[str, Any], file: Path = Path()) -> None:
        super().__init__()
        self.place = place
        """The file and the line, for messages."""
        self.file = file
        self._add("", record)

    def _add(self, prefix: str, record: dict[str, Any]) -> None:
        for name, value in record.items():
            key = prefix + column_key(name)
            self[key] = None if isinstance(value, float) and math.isnan(value) else value
            if isinstance(value, dict):
                self._add(f"{key}.", value)

    def error(self, cause: object) -> InputError:
        """Returns an InputError that names this row's file and line."""
        return InputError(f"{self.place}: {cause}")

    def optional(self, key: str) -> str | None:
        """Returns a column's value as trimmed text, or None where it is blank."""
        value = self.get(key)
        if isinstance(value, Picture | InputError):
            value = b""  # what the file holds, which was taken for an image
        if isinstance(value, list | dict | bytes):
            raise self.error(f"{key!r} holds a {type(value).__name__}, where text or a number belongs")
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        return None if value is None else str(value).replace("\r\n", "\n").strip() or None

    def text_or_json(self, key: str) -> str:
        """Returns a column's value as text, or as JSON if it is an object."""
        return json.dumps(self[key], default=str) if isinstance(self.get(key), dict) else self.text(key)

    def text(self, *keys: str) -> str:
        """Returns the value of the first of these columns that has one, as text. Raises InputError if none has."""
        for key in keys:
            if value := self.optional(key):
                return value
        if present := [key for key in keys if key in self]:
            raise self.error(f"{present[0]!r} is empty")
        raise self.error(f"there is no {' or '.join(map(repr, keys))}, only {', '.join(self)}")


def read_rows(path: str | Path | Sequence[str], expected: Collection[str] = (), evaluated: bool = False) -> list[Row]:
    """Returns all the rows at a `path`, with all their columns. `expected` is as in `scan`, and `evaluated` as in
    `find_shards`.
    """
    shards, rows, size = find_shards(path, evaluated), [], 0
    for place, record, file in scan(shards, expected):
        rows.append(Row(place, record, file))
        size += limits.size_of(record)
        limits.check_size(shards.name, held=size)
    return rows


def scan(shards: Shards, expected: Collection[str], uses: Callable[[str], bool] | None = None) -> Iterator[Found]:
    """Yields the records that are not blank. Raises InputError for data that cannot be read.

    `expected` column keys tell a CSV file's header from a title. Those of them that hold bytes are read as images.
    Of Parquet and Arrow, only the columns that `uses` accepts are read.
    """
    limits.check_size(shards.name, sum(map(declared_rows, shards.files)))
    rows = 0
    for file in shards.files:
        partition = shards.partition(file)
        for place, record in _records(file, expected, uses):
            if not isinstance(record, dict):
                raise InputError(f"{place}: expected an object with a key for each column")
            if any(value not in (None, "") for value in record.values()):
                rows += 1
                limits.check_size(shards.name, rows)
                yield place, partition | record if partition else record, file
    if not rows:
        raise InputError(f"{shards.name}: {'the files have' if shards.files[1:] else 'the file has'} no rows")


def _records(path: Path, expected: Collection[str], uses: Callable[[str], bool] | None) -> Iterator[tuple[str, Any]]:
    suffix = format_suffix(path)
    if suffix in UNREAD:
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV, JSON Lines or Parquet.")
    try:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise InputError(f"{path}: this is only Git LFS's pointer to the data. Run `git lfs pull`")
        for place, record in read_columnar(path, expected, uses) if suffix in COLUMNAR else read_text(path, expected):
            yield f"{path}, {place}", record
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except DAMAGE as error:
        raise InputError(f"{path}: the compressed data is damaged or cut short ({error})") from None
    except RecursionError:
        raise InputError(f"{path}: values are nested too deeply") from None
