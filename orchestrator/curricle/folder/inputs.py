"""Copies of data files and plugins, each with the images that it names."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from curricle_trainers.files import copy_file, relative


def bundle(file: Path, attachments: Sequence[str]) -> dict[str, Path]:
    """The file and then its attachments, under names that keep each one's place relative to the others."""
    paths = [Path(os.path.normpath(file.parent / name)) for name in (file.name, *attachments)]
    top = os.path.commonpath([path.parent for path in paths])
    sources = [file, *(file.parent / name for name in attachments)]
    return {path.relative_to(top).as_posix(): source for path, source in zip(paths, sources, strict=True)}


def keep(root: Path, file: Path, attachments: Sequence[str]) -> str:
    """Copies a file into the sweep folder at `root`, and gives the copy's path within it."""
    if str(file).startswith(f"{root / 'inputs'}/"):
        return relative(file, root)
    members, content = bundle(file, attachments), hashlib.sha256()
    for path in members.values():
        with path.open("rb") as opened:
            hashlib.file_digest(opened, lambda: content)
    home = root / "inputs" / content.hexdigest()[:16]
    for name, path in members.items():
        if not (home / name).is_file() or (home / name).stat().st_size != path.stat().st_size:
            copy_file(path, home / name)
    return relative(home / next(iter(members)), root)
