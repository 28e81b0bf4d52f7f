"""Images inside a Parquet or Arrow file. They are unpacked to the cache once, a few at a time."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.picture import Picture, cache_path, write_to_cache


def holds_bytes(kind: Any) -> bool:
    """Returns whether an Arrow type is bytes, `datasets`' struct of bytes and path, or a list of either."""
    nested = (kind.field(index).type for index in range(kind.num_fields))
    return "binary" in str(kind) if not kind.num_fields else any(map(holds_bytes, nested))


def unpack(path: Path, column: str, cells: Iterable[Any]) -> list[Any]:
    """Returns each cell as a Picture, a path, None, or the InputError that says what is wrong with it.

    `cells` is read only if this version of the file has not been unpacked, or its images in the cache have changed.
    """
    status = path.stat()
    index = f"{digest(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, column)}.json"
    with suppress(OSError, ValueError, TypeError, LookupError):  # whatever is wrong with an index, it is made again
        stored = json.loads(cache_path(index).read_bytes())
        if stored["seal"] == _seal(stored["entries"]):
            return list(map(_cell, stored["entries"]))
    entries = list(map(_entry, cells))
    write_to_cache(index, json.dumps({"entries": entries, "seal": _seal(entries)}).encode())
    return list(map(_cell, entries))


def _seal(entries: list[dict[str, Any]]) -> str:
    """Returns a hash that changes with an index's entries, and with any write to the images that they name."""
    statuses = (cache_path(entry["key"]).stat() for entry in entries if "key" in entry)
    return digest(entries, [(status.st_size, status.st_mtime_ns) for status in statuses])


def single(cell: Any) -> Any:
    """Returns the bytes or the path in a cell, whichever way it is wrapped. Raises InputError for several images."""
    if isinstance(cell, list):
        if cell[1:]:
            raise InputError(f"{len(cell)} images, where a problem can have one")
        cell = cell[0] if cell else None
    return cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell


def _entry(cell: Any) -> dict[str, Any]:
    try:
        content = single(cell)
        if not isinstance(content, bytes):
            return {"path": content}
        picture = Picture.from_bytes(content)
    except InputError as error:
        if isinstance(error.__cause__, OSError):  # the cache is at fault, and not the row
            raise
        return {"error": str(error)}
    return {"key": picture.key, "size": picture.size}


def _cell(entry: dict[str, Any]) -> Any:
    if "key" in entry:
        return Picture.cached(entry["key"], tuple(entry["size"]))
    return InputError(entry["error"]) if "error" in entry else entry["path"]
