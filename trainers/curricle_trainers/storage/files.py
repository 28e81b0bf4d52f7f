"""Reads and writes the files of a sweep folder, on a file system or under an s3:// URI.

An S3 path is a `UPath`. It has the methods of a `Path` and is typed as one, but must not be given to `os` or `open`.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from pydantic import BaseModel

from curricle_datasets.core.errors import InputError

Record = dict[str, Any]

ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
"""The errors that show a file not to be there. After any other, such as S3's in an outage, it may well be."""

S3_PATIENCE = {"connect_timeout": 5, "read_timeout": 60, "retries": {"max_attempts": 2}}
S3_OUTAGE = {"retries": {"mode": "standard", "max_attempts": 25}}
"""About three minutes, at botocore's random pauses of up to 20 s."""


def locate(folder: str | Path, patient: bool = False) -> Path:
    """An absolute path. pathlib turns s3://bucket into s3:/bucket, so that is taken too.

    A `patient` one, and every path below it, waits out a short outage of S3.
    """
    if not (patient or isinstance(folder, str | Path)):
        return folder
    if match := re.fullmatch(r"s3:/+(.+?)/*", str(folder), re.IGNORECASE):
        try:
            import s3fs  # noqa: F401
            from upath import UPath
        except ImportError:
            raise InputError(f"{folder}: S3 needs Curricle's `cluster` extra") from None
        patience = S3_PATIENCE | (S3_OUTAGE if patient else {})
        # Other processes write here too, so no listing may be remembered.
        return cast(Path, UPath(f"s3://{match[1]}", use_listings_cache=False, config_kwargs=patience))
    if re.match(r"[a-z][a-z0-9]+:/", str(folder)):
        raise InputError(f"{folder}: a sweep folder is a path or an s3:// URI")
    return Path(folder).absolute()


def is_remote(path: Path) -> bool:
    return not isinstance(path, Path)


def write_bytes(path: Path, content: bytes) -> None:
    if is_remote(path):
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, record: object) -> None:
    write_bytes(path, json.dumps(record).encode())


def read_bytes(path: Path) -> bytes:
    """On S3 this is one request, where opening the file would be two."""
    return cast(Any, path).fs.cat_file(str(path)) if is_remote(path) else path.read_bytes()


def read_end(path: Path, count: int) -> bytes:
    """Returns the last `count` bytes of a file, or all of a shorter one."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - count))
        return file.read()


def read_json(path: Path, schema: type[BaseModel] | None = None) -> Record | None:
    """Returns the JSON object in a file, or None if it is missing, cut short, or lacks what `schema` asks for."""
    try:
        record = json.loads(read_bytes(path))
        if schema:
            schema.model_validate(record, strict=True)
    except (*ABSENT, ValueError):
        return None
    return record if isinstance(record, dict) else None


def sha256(path: Path) -> str:
    """Returns the hash of a file's content, in hex digits."""
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            content.update(block)
    return content.hexdigest()


def readable(path: Path) -> Path | IO[bytes]:
    """What pyarrow can read."""
    return path.open("rb") if is_remote(path) else path


def names_in(folder: Path, prefix: str = "") -> list[str]:
    try:
        if not is_remote(folder):
            return sorted(name for name in os.listdir(folder) if name.startswith(prefix))
        store, root = cast(Any, folder).fs, cast(Any, folder).path.rstrip("/")
        found = store.find(root, prefix=prefix) if prefix else store.ls(root, detail=False)
        return sorted({name.removeprefix(root).strip("/").partition("/")[0] for name in found} - {""})
    except (FileNotFoundError, NotADirectoryError):
        return []


def names_like(folder: Path, pattern: str) -> list[str]:
    """Returns the sorted names in a folder that match a regular expression, which leaves out users' own files."""
    return [name for name in names_in(folder) if re.fullmatch(pattern, name)]


def files_in(folder: Path) -> list[Path]:
    """At any depth."""
    if is_remote(folder):
        root = cast(Any, folder).path
        return [folder / name.removeprefix(root).lstrip("/") for name in sorted(cast(Any, folder).fs.find(root))]
    return sorted(path for path in folder.rglob("*") if path.is_file())


def relative(path: Path, folder: Path) -> str:
    return str(path).removeprefix(str(folder)).lstrip("/")


def remove_file(path: Path) -> None:
    """Deletes a file, if there is one."""
    if is_remote(path):
        cast(Any, path).fs.rm_file(str(path))
    elif path.is_file():
        path.unlink(missing_ok=True)


def remove_files(folder: Path, pattern: str) -> None:
    """Deletes the files in a folder whose names match `pattern`, and then the folder if that leaves it empty."""
    for name in names_like(folder, pattern):
        remove_file(folder / name)
    remove_if_empty(folder)


def remove_if_empty(folder: Path) -> None:
    """Deletes a folder that holds nothing. On S3 there is no such thing."""
    if not is_remote(folder):
        with suppress(OSError):
            folder.rmdir()


def remove_tree(folder: Path) -> None:
    """Deletes a folder with all that it holds, so it is only for one that this process has just made."""
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(FileNotFoundError):
        cast(Any, folder).fs.rm(str(folder), recursive=True)


def copy_file(source: Path, target: Path) -> None:
    if not is_remote(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as old, target.open("wb") as new:
        shutil.copyfileobj(old, new, 1 << 24)


def local_input(path: str) -> str:
    """Returns a path at which this machine can open a data file or plugin.

    One in a folder on S3 is fetched to the cache with its images, and fetched again if the cache is damaged.
    """
    if not (match := re.fullmatch(r"(s3://.+?/inputs/([0-9a-f]{16}))/(.+)", path)):
        return path
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "curricle" / "inputs" / match[2]
    source = cast(Any, locate(match[1], patient=True))
    listing = source.fs.find(source.path, detail=True)
    for key, details in listing.items():
        name = key.removeprefix(source.path).lstrip("/")
        target = cache / name
        whole = target.is_file() and target.stat().st_size == details["size"]
        # A file that has no images gives its folder its hash for a name.
        if whole and len(listing) == 1:
            whole = sha256(target).startswith(match[2])
        if not whole and not key.endswith("/"):
            draft = target.with_name(f".{uuid.uuid4().hex}")
            copy_file(source / name, draft)
            draft.replace(target)
    return str(cache / match[3])
