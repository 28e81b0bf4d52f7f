"""Opens a file, plain or compressed, as a stream of bytes."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

from curricle_datasets.core.errors import InputError

DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
"""What a damaged stream raises, besides OSError."""


def _by_arrow(codec: str, path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(str(path), compression=codec)


def _member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # it stays open for as long as its member does
        # macOS adds a hidden file for each that it packs.
        names = [name for name in archive.namelist() if not (name.endswith("/") or Path(name).name.startswith("."))]
        if len(names) != 1:
            raise InputError(f"{path}: it holds {len(names)} files. Unpack it, and name the folder or a file")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"{path}: {error}") from None


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(_by_arrow, "zstd"),
    ".zstd": partial(_by_arrow, "zstd"),
    ".lz4": partial(_by_arrow, "lz4"),
    ".zip": _member,
}


def is_compressed(path: Path) -> bool:
    """Returns whether a file's name says that it is compressed."""
    return path.suffix.lower() in OPENERS


def format_suffix(path: Path) -> str:
    """Returns the suffix that names a file's format, such as `.jsonl` for `a.jsonl.gz`."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def open_bytes(path: Path) -> IO[bytes]:
    """Returns a stream of a file's content, decompressed."""
    return OPENERS[path.suffix.lower()](path) if is_compressed(path) else path.open("rb")
