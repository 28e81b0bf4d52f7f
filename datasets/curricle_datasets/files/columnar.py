"""Reads Parquet and Arrow files, a few rows at a time and only the columns that are asked for."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.files import limits
from curricle_datasets.files.compression import format_suffix, is_compressed, open_bytes
from curricle_datasets.files.embedded import holds_bytes, unpack
from curricle_datasets.files.records import Records, column_key

PARQUET = (".parquet", ".pq")
COLUMNAR = (*PARQUET, ".arrow", ".feather")
BATCH_BYTES, BATCH_ROWS = 4 * 2**20, 256
"""About the most that is turned into Python's objects at a time."""
TELLING_BYTES = 256 * 2**20
"""How much of a file is read before the size of the whole is judged by it."""


class _Parquet:
    def __init__(self, path: str) -> None:
        import pyarrow.parquet as pq

        # With a buffer, a row group is read a page at a time.
        self._file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        self.schema, self.rows = self._file.schema_arrow, self._file.metadata.num_rows

    def batches(self, names: list[str], rows: int) -> Iterator[Any]:
        return self._file.iter_batches(rows, columns=names, use_threads=False)


class _Arrow:
    rows = 0
    """A stream does not say."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.schema = self._open(None).schema

    def _open(self, fields: list[int] | None) -> Any:
        import pyarrow as pa

        file = pa.OSFile(self._path)
        reader = pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
        file.seek(0)
        return reader(file, options=pa.ipc.IpcReadOptions(included_fields=fields))

    def batches(self, names: list[str], rows: int) -> Iterator[Any]:
        reader = self._open([index for index, name in enumerate(self.schema.names) if name in names])
        for batch in (
            map(reader.get_batch, range(reader.num_record_batches)) if hasattr(reader, "get_batch") else reader
        ):
            yield from (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def declared_rows(path: Path) -> int:
    """Returns the number of rows in a Parquet file's footer, or 0 for any other file."""
    if path.suffix.lower() not in PARQUET:
        return 0
    try:
        return _Parquet(str(path)).rows
    except (OSError, ValueError, NotImplementedError):  # reading it reports that
        return 0


def read_columnar(path: Path, expected: Collection[str], uses: Callable[[str], bool] | None) -> Records:
    """Yields a file's records, with the columns that `uses` accepts. `expected` ones that hold bytes are images."""
    import pyarrow as pa

    try:
        with _seekable(path) as local:
            file = _Parquet(local) if format_suffix(path) in PARQUET else _Arrow(local)
            # A shard that has none of the columns is read whole, so that its first row is refused by name.
            fields = [field for field in file.schema if uses and uses(field.name)] or list(file.schema)
            images = [field.name for field in fields if column_key(field.name) in expected and holds_bytes(field.type)]
            pictures = {name: unpack(path, name, _cells(file, name)) for name in images}
            others = [field.name for field in fields if field.name not in images]
            for number, record in enumerate(_rows(path, file, others or images)):
                yield f"row {number + 1}", record | {name: cells[number] for name, cells in pictures.items()}
    except (pa.ArrowException, OverflowError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a readable {format_suffix(path)} file: {error}") from None


@contextmanager
def _seekable(path: Path) -> Iterator[str]:
    """Yields the path of the file decompressed. pandas' `a.parquet.gzip` is plain Parquet, compressed within."""
    with path.open("rb") as file:
        plain = not is_compressed(path) or file.read(4) == b"PAR1"
    if plain:
        yield str(path)
        return
    with open_bytes(path) as packed, tempfile.NamedTemporaryFile() as unpacked:
        shutil.copyfileobj(packed, unpacked)
        unpacked.flush()
        yield unpacked.name


def _cells(file: _Parquet | _Arrow, name: str) -> Iterator[Any]:
    for batch in file.batches([name], 8):
        yield from batch[name].to_pylist()


def _rows(path: Path, file: _Parquet | _Arrow, names: list[str]) -> Iterator[dict[str, Any]]:
    """Yields the rows. Their size is measured, since a footer counts a value only once however many rows repeat it."""
    first = next(file.batches(names, 1), None)
    rows = size = 0
    for batch in file.batches(names, min(BATCH_ROWS, 1 + BATCH_BYTES // (1 + first.nbytes))) if first else ():
        if batch.nbytes > limits.MAX_ROW_BYTES:
            for index in range(batch.num_rows):
                if batch.slice(index, 1).nbytes > limits.MAX_ROW_BYTES:
                    raise limits.row_too_large(f"{path}, row {rows + index + 1}")
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if size > TELLING_BYTES:
            limits.check_size(path, size=size * max(1, file.rows / rows))
        yield from batch.to_pylist()
