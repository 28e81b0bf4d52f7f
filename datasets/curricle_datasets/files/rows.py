"""Reads a table from CSV, JSON Lines, a JSON array, Parquet or Arrow."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from curricle_datasets.core.errors import InputError, suggest
from curricle_datasets.files.embedded import holds_bytes, unpack
from curricle_datasets.picture import Picture

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000
TITLE_ROWS = 20
"""How far down a CSV file the header is looked for."""

Records = Iterator[tuple[str, Any]]
"""A file's records, each with its place for messages, such as `line 3`."""
Split = tuple[Any, dict[str, Iterator[Any]]]
"""An Arrow table without its images, and the cells of each image column, not yet read."""


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Returns a column's name in the form in which names are compared: ` Reasoning Trace` as `reasoning_trace`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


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


def read_rows(path: str | Path, expected: Collection[str] = ()) -> list[Row]:
    """Returns a file's rows that are not blank. Raises InputError for a file that cannot be read.

    `expected` column keys tell a CSV file's header from a title. Those of them that hold bytes are read as images.
    """
    path = Path(path)
    rows: list[Row] = []
    try:
        for place, record in _records(path, expected):
            if not isinstance(record, dict):
                raise InputError(f"{path}, {place}: expected an object with a key for each column")
            if any(value not in (None, "") for value in record.values()):
                rows.append(Row(f"{path}, {place}", record, path))
            _check_size(path, rows=len(rows))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except RecursionError:
        raise InputError(f"{path}: values are nested too deeply") from None
    if not rows:
        raise InputError(f"{path}: the file has no rows")
    return rows


def _check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: {size / 2**20:,.0f} MiB of data is over the limit of {MAX_BYTES >> 20} MiB")
    if rows > MAX_ROWS:
        raise InputError(f"{path}: more rows than the limit of {MAX_ROWS:,}")


def _records(path: Path, expected: Collection[str]) -> Records:
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name one file")
    if not path.exists():
        neighbours = [other.name for other in islice(path.parent.glob("*.*"), 1000)]
        raise InputError(f"{path}: no such file. {suggest(path.name, neighbours) if neighbours else ''}".strip())
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq", ".arrow"):
        return _columnar(path, expected)
    _check_size(path, size=path.stat().st_size)
    if suffix in (".xlsx", ".xls", ".ods", ".numbers", ".gz", ".zip"):
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV, JSON Lines or Parquet.")
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError(f"{path}: NUL characters, as in UTF-16 or a binary file. Save the file as UTF-8.")
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and text[:1] in "[{"):
        return _json(path, text)
    return _delimited(path, text, expected)


def _columnar(path: Path, expected: Collection[str]) -> Records:
    """Returns the records of a Parquet or Arrow file.

    Images never pass through memory together, so they do not count towards the size limit.
    """
    import pyarrow as pa

    def is_image(field: Any) -> bool:
        return column_key(field.name) in expected and holds_bytes(field.type)

    try:
        table, cells = (_arrow if path.suffix.lower() == ".arrow" else _parquet)(path, is_image)
        _check_size(path, table.nbytes, table.num_rows)
        records = table.to_pylist()
        for name, column in cells.items():
            for record, image in zip(records, unpack(path, name, column), strict=True):
                record[name] = image
    except pa.ArrowException as error:
        raise InputError(f"{path}: not a readable {path.suffix} file: {error}") from None
    return ((f"row {number}", record) for number, record in enumerate(records, 1))


def _arrow(path: Path, is_image: Callable[[Any], bool]) -> Split:
    import pyarrow as pa

    data = pa.memory_map(str(path)).read_buffer()
    table = (pa.ipc.open_file if data[:6].to_pybytes() == b"ARROW1" else pa.ipc.open_stream)(data).read_all()
    images = [field.name for field in table.schema if is_image(field)]
    return table.drop_columns(images), {name: (cell.as_py() for cell in table[name]) for name in images}


def _parquet(path: Path, is_image: Callable[[Any], bool]) -> Split:
    import pyarrow.parquet as pq

    def cells(name: str) -> Iterator[Any]:
        for batch in file.iter_batches(8, columns=[name], use_threads=False):
            yield from batch[name].to_pylist()

    # With a buffer, a row group is read a page at a time.
    file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    images = [field.name for field in file.schema_arrow if is_image(field)]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    size = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema.partition(".")[0] not in images)
    _check_size(path, size, file.metadata.num_rows)
    others = [name for name in file.schema_arrow.names if name not in images]
    return file.read(others if images else None), {name: cells(name) for name in images}


def _json(path: Path, text: str) -> Records:
    """Yields the records of JSON text: objects or arrays of them, one after another, on however many lines each."""
    decoder, filled = json.JSONDecoder(), re.compile(r"\S")
    line, start, end = 1, 0, 0
    while match := filled.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: not valid JSON: {error}") from None
        if isinstance(value, list):
            yield from ((f"item {number}", record) for number, record in enumerate(value, 1))
        else:
            yield f"line {line}", value


def _delimited(path: Path, text: str, expected: Collection[str]) -> Records:
    delimiter, titles = _find_header(text, expected)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        header = [column_key(name) for name in next(islice(reader, titles, None), [])]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path}, line {reader.line_num}: two columns are named {twice[0]!r}")
        line = reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} values under {len(header)} column names. "
                    f"Put quotes around a value that holds {delimiter!r}."
                )
            cells += [""] * (len(header) - len(cells))
            yield (
                f"line {line}",
                {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name},
            )
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error}). Is a quote left open?") from None


def _find_header(text: str, expected: Collection[str]) -> tuple[str, int]:
    """Returns a CSV file's delimiter, and the number of rows above its header."""
    best, found = (0, False), (",", 0)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(reader, TITLE_ROWS)):
            keys = {column_key(cell) for cell in cells} - {""}
            score = (len(keys.intersection(expected)), len(keys) > 1)
            if score > best or (score == best and index < found[1]):
                best, found = score, (delimiter, index)
    return found
