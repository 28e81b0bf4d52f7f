"""Copies of what a sweep reads: data files, the shards of folders and globs, and plugins, each with what it names."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from curricle.planning.planner import Sweep
from curricle_datasets.core.cache import file_hash
from curricle_datasets.core.hashing import digest
from curricle_datasets.files.shards import anchor, data_files
from curricle_trainers.storage.files import (
    ABSENT,
    copy_file,
    files_in,
    is_remote,
    local_input,
    read_json,
    relative,
    sha256,
    write_json,
)
from curricle_trainers.storage.layout import HASH_PATTERN, INPUTS


def bundle(path: Path, attachments: Sequence[str]) -> tuple[str, dict[str, Path]]:
    """Returns the new name of a file, a folder or a glob, and its files and then their attachments by new name.

    The names keep each one's place relative to the others, so a folder or a glob finds the same files among copies.
    """
    sources = [*([path] if path.is_file() else data_files(path)), *(path.parent / name for name in attachments)]
    places = [Path(os.path.abspath(own)) for own in (path, *sources)]
    top = os.path.commonpath([anchor(places[0].parent), *(place.parent for place in places[1:])])
    first, *names = (place.relative_to(top).as_posix() for place in places)
    return first, dict(zip(names, sources, strict=True))


def keep(root: Path, path: Path, attachments: Sequence[str]) -> str:
    """Copies the files at a path and their attachments into the sweep folder at `root`, and returns the new path."""
    if _home(root, path):
        return relative(path, root)
    first, members = bundle(path, attachments)
    expected, data = _content(path), set(data_files(path)) or {path}
    home = root / INPUTS / _name(path, members)
    for name, source in members.items():
        copy = home / name
        if source in data and not (is_remote(root) and source != path):  # many shards are not fetched back from S3
            whole = _hash(copy) == file_hash(source)
        else:
            whole = copy.is_file() and copy.stat().st_size == source.stat().st_size
        if not whole:
            copy_file(source, copy)
    if read_json(home.with_suffix(".json")) != {"sha256": expected}:
        write_json(home.with_suffix(".json"), {"sha256": expected})
    return relative(home / first, root)


def keep_all(root: Path, sweep: Sweep) -> dict[str, str]:
    """Copies a sweep's data files and plugins into the folder, and returns each copy's path, by path as written."""
    return {written: keep(root, path, sweep.attachments[written]) for written, path in sweep.files.items()}


def matches_copy(root: Path, copy: Path, path: Path) -> bool:
    """Returns whether `path` has the content with which a copy in the sweep folder at `root` was made."""
    home, found = _home(root, copy), _content(path)
    if home is None or found is None:
        return found is not None
    if expected := (read_json(home.with_suffix(".json")) or {}).get("sha256"):
        return bool(found == expected)
    # The first release stored only the folder's name, which covers the file's images too, if it has any.
    has_images = any(own != copy and not own.name.startswith(".") for own in files_in(home))
    return has_images or found.startswith(home.name)


def _name(path: Path, members: dict[str, Path]) -> str:
    """Returns the name of the folder in inputs/ for a bundle. For one file it is the hash of all the bytes."""
    if not path.is_file():
        return digest({name: file_hash(source) for name, source in members.items()})
    if len(members) == 1:
        return file_hash(path)[:16]
    content = hashlib.sha256()
    for source in members.values():
        with source.open("rb") as opened:
            hashlib.file_digest(opened, lambda: content)
    return content.hexdigest()[:16]


def _home(root: Path, file: Path) -> Path | None:
    """Returns the folder in inputs/ that holds a file, or None if the file is not one of our copies."""
    match = re.match(rf"{re.escape(str(root / INPUTS))}/({HASH_PATTERN})/", str(file))
    return root / INPUTS / match[1] if match else None


def _content(path: Path) -> str | None:
    """Returns the hash of a file, or of the names and contents of a folder's or a glob's files. None if it has none."""
    if path.is_file():
        return _hash(path)
    local = Path(local_input(str(path)))
    hashes = {relative(file, anchor(local)): _hash(file) for file in data_files(local)}
    return digest(hashes) if hashes else None


def _hash(file: Path) -> str | None:
    try:
        return sha256(file) if is_remote(file) else file_hash(file)
    except ABSENT:
        return None
