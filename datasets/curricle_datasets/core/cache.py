"""This machine's cache of what takes long to work out from large files."""

import fcntl
import hashlib
import os
import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from curricle_datasets.core.hashing import digest

QUICK_BYTES = 2**20
"""A file up to this size is hashed again, which is as quick as looking its hash up."""


def cache_folder(name: str) -> Path:
    """Returns the path of one part of the cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "curricle" / name


def is_writable(folder: Path) -> bool:
    """Makes a folder if it can, and returns whether files can be written there."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def write_whole(file: Path, content: bytes) -> None:
    """Writes a file whole or not at all, since other processes may be reading it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def remember(file: Path, value: object) -> None:
    """Stores a value for `recall`. Where it cannot be written, it is worked out again next time."""
    content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    with suppress(OSError):
        write_whole(file, hashlib.sha256(content).digest() + content)


def recall(file: Path) -> Any:
    """Returns the value that was stored in a file, or None if that is missing or damaged."""
    try:
        stored = memoryview(file.read_bytes())
    except OSError:
        return None
    return pickle.loads(stored[32:]) if hashlib.sha256(stored[32:]).digest() == stored[:32] else None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the other processes that want a folder's content, such as a job's ranks, wait while one writes it."""
    with folder.with_suffix(".lock").open("a") as lock:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def file_hash(file: Path) -> str:
    """Returns the SHA-256 of a local file. A large one is read only once, for as long as it is not written to."""
    record = _hash_record(file)
    if record and (known := recall(record)):
        return str(known)
    with file.open("rb") as opened:
        found = hashlib.file_digest(opened, "sha256").hexdigest()
    if record:
        remember(record, found)
    return found


def is_hashed(file: Path) -> bool:
    """Returns whether `file_hash` would be quick."""
    record = _hash_record(file)
    return record is None or record.exists()


def _hash_record(file: Path) -> Path | None:
    status = file.stat()
    version = digest(os.path.realpath(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return cache_folder("hashes") / version if status.st_size > QUICK_BYTES else None
