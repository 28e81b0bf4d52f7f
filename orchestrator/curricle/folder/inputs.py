"""Copies of data files and plugins, each with the images that it names."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from curricle.planning.planner import Sweep
from curricle_trainers.storage.files import ABSENT, copy_file, files_in, read_json, relative, sha256, write_json
from curricle_trainers.storage.layout import HASH_PATTERN, INPUTS


def bundle(file: Path, attachments: Sequence[str]) -> dict[str, Path]:
    """Returns a file and then its attachments, under names that keep each one's place relative to the others."""
    paths = [Path(os.path.normpath(file.parent / name)) for name in (file.name, *attachments)]
    top = os.path.commonpath([path.parent for path in paths])
    sources = [file, *(file.parent / name for name in attachments)]
    return {path.relative_to(top).as_posix(): source for path, source in zip(paths, sources, strict=True)}


def keep(root: Path, file: Path, attachments: Sequence[str]) -> str:
    """Copies a file and its attachments into the sweep folder at `root`, and returns the copy's path within it."""
    if _home(root, file):
        return relative(file, root)
    members = bundle(file, attachments)
    content = hashlib.sha256()
    for path in members.values():
        with path.open("rb") as opened:
            hashlib.file_digest(opened, lambda: content)
    home = root / INPUTS / content.hexdigest()[:16]
    first, expected = next(iter(members)), sha256(file)
    for name, path in members.items():
        if name == first:
            whole = _hash(home / name) == expected
        else:
            whole = (home / name).is_file() and (home / name).stat().st_size == path.stat().st_size
        if not whole:
            copy_file(path, home / name)
    if read_json(home.with_suffix(".json")) != {"sha256": expected}:
        write_json(home.with_suffix(".json"), {"sha256": expected})
    return relative(home / first, root)


def keep_all(root: Path, sweep: Sweep) -> dict[str, str]:
    """Copies a sweep's data files and plugins into the folder, and returns each copy's path, by path as written."""
    files = {written: path for written, path in sweep.files.items() if path.is_file()}
    return {written: keep(root, path, sweep.attachments[written]) for written, path in files.items()}


def matches_copy(root: Path, copy: Path, file: Path) -> bool:
    """Returns whether `file` has the content with which a copy in the sweep folder at `root` was made."""
    home, found = _home(root, copy), _hash(file)
    if home is None or found is None:
        return found is not None
    if expected := (read_json(home.with_suffix(".json")) or {}).get("sha256"):
        return bool(found == expected)
    # The first release stored only the folder's name, which covers the file's images too, if it has any.
    has_images = any(path != copy and not path.name.startswith(".") for path in files_in(home))
    return has_images or found.startswith(home.name)


def _home(root: Path, file: Path) -> Path | None:
    """Returns the folder in inputs/ that holds a file, or None if the file is not one of our copies."""
    match = re.match(rf"{re.escape(str(root / INPUTS))}/({HASH_PATTERN})/", str(file))
    return root / INPUTS / match[1] if match else None


def _hash(file: Path) -> str | None:
    try:
        return sha256(file)
    except ABSENT:
        return None
