"""Reads and writes the files of a sweep folder, on a file system or under an s3:// URI.

The choice between the two is made here, so callers treat both alike. An S3 path is a `UPath`. It has the methods of a
`Path` and is typed as one, but must not be given to `os` or `open`.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from pydantic import BaseModel

from curricle_datasets.core.cache import cache_folder, file_hash
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.storage import layout

Record = dict[str, Any]
"""A JSON object."""

ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
"""The errors that show a file not to be there. After any other, such as S3's in an outage, it may well be."""

S3_CONFIG = {"connect_timeout": 5, "read_timeout": 60, "retries": {"max_attempts": 2}}
S3_OUTAGE_CONFIG = {"retries": {"mode": "standard", "max_attempts": 25}}
"""Retries that last about three minutes, at botocore's random pauses of up to 20 s."""
S3_CONFLICTS = (409, 412)
"""The statuses with which S3 stores refuse to create an object that another writer has created, or is creating."""
UPLOAD_SECONDS = 5.0
CHECKSUM_BLOCK = 1 << 20
"""Bytes that are read or written at a time, few enough to stay in the processor's cache for their checksum."""


def locate(folder: str | Path, patient: bool = False) -> Path:
    """Returns a folder's absolute path, local or on S3. pathlib turns s3://bucket into s3:/bucket, which works too.

    A `patient` path, and every path below it, waits out a short outage of S3.
    """
    if not (patient or isinstance(folder, str | Path)):
        return folder
    if match := re.fullmatch(r"s3:/+(.+?)/*", str(folder), re.IGNORECASE):
        try:
            import s3fs  # noqa: F401
            from upath import UPath
        except ImportError:
            raise InputError(f"{folder}: S3 needs Curricle's `cluster` extra") from None
        config = S3_CONFIG | (S3_OUTAGE_CONFIG if patient else {})
        # Other processes write here too, so no listing may be remembered.
        return cast(Path, UPath(f"s3://{match[1]}", use_listings_cache=False, config_kwargs=config))
    if re.match(r"[a-z][a-z0-9]+:/", str(folder)):
        raise InputError(f"{folder}: a sweep folder is a path or an s3:// URI")
    return Path(folder).absolute()


def is_remote(path: Path) -> bool:
    """Returns whether a path is on S3. Prefer an operation of this module to a branch on it."""
    return not isinstance(path, Path)


@contextmanager
def explain_s3_errors(root: Path) -> Iterator[None]:
    """Turns an error on S3 into an InputError that names the likely cause. A file system's errors pass through."""
    try:
        yield
    except Exception as error:
        if not is_remote(root):
            raise
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{root}: there is no bucket {root.drive}") from None
        raise InputError(f"{root}: {error}. Check AWS_ENDPOINT_URL and the AWS credentials") from None


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file for writing, making its folders. When the block ends, it is on the disk or in the store."""
    if not is_remote(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        yield file
        if not is_remote(path):
            file.flush()
            os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a file, making its folders, and returns once it is on the disk or in the store."""
    if is_remote(path):
        path.write_bytes(content)
        return
    with new_file(path) as file:
        file.write(content)


def write_json(path: Path, record: object) -> None:
    """Writes a record as JSON, as `write_bytes` does."""
    write_bytes(path, json.dumps(record).encode())


def create_exclusively(path: Path, content: bytes) -> bool:
    """Writes a file unless there is one, and returns whether the file now has `content`.

    Of several writers with different contents, exactly one gets True.
    """
    if not is_remote(path):
        path.parent.mkdir(exist_ok=True)
    created = False
    try:
        with path.open("xb") as file:
            created = not is_remote(path)  # S3 decides only when the file is closed
            file.write(content)
    except OSError as error:
        if created:  # on a full disk, the empty file would look like another writer's
            remove_file(path)
        status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        if not (isinstance(error, FileExistsError) or status in S3_CONFLICTS):
            raise
        # A request whose answer was lost is sent again, and then conflicts with itself.
        try:
            return read_bytes(path) == content
        except ABSENT:
            return False
    return True


def touch(path: Path, content: bytes) -> None:
    """Renews the modification time of a file that holds `content`. S3 does that only by writing it again."""
    if is_remote(path):
        path.write_bytes(content)
    else:
        os.utime(path)


def read_bytes(path: Path) -> bytes:
    """Returns a file's content. On S3 this is one request, where opening the file would be two."""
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
    """Returns a file in a form that pyarrow can read: its path if it is local, and else the open file."""
    return path.open("rb") if is_remote(path) else path


def names_in(folder: Path, prefix: str = "") -> list[str]:
    """Returns the sorted names in a folder that begin with `prefix`. A missing folder has none."""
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
    """Returns the sorted paths of the files in a folder, at any depth."""
    if is_remote(folder):
        root = cast(Any, folder).path
        return [folder / name.removeprefix(root).lstrip("/") for name in sorted(cast(Any, folder).fs.find(root))]
    return sorted(path for path in folder.rglob("*") if path.is_file())


def relative(path: Path, folder: Path) -> str:
    """Returns the part of a path below `folder`."""
    return str(path).removeprefix(str(folder)).lstrip("/")


def route_to(directory: Path, folder: Path) -> str | None:
    """Returns the relative path from `folder` to a local directory, or None if `folder` is on S3."""
    return None if is_remote(folder) else os.path.relpath(directory, folder.resolve())


def follow_route(route: str | None, folder: Path) -> Path | None:
    """Returns the directory to which a result of `route_to` leads from where `folder` is now, or None if to none."""
    return (folder / route).resolve() if route and not is_remote(folder) else None


def is_link(path: Path) -> bool:
    """Returns whether a path is a symbolic link. S3 has none."""
    return not is_remote(path) and path.is_symlink()


def free_bytes(folder: Path) -> int | None:
    """Returns the free space on a folder's disk, or None on S3, which has no limit."""
    return None if is_remote(folder) else shutil.disk_usage(folder).free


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
    """Copies a file, making the target's folders. Either side may be on S3."""
    if not is_remote(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as old, target.open("wb") as new:
        shutil.copyfileobj(old, new, 1 << 24)


def link_or_copy(source: Path, target: Path) -> None:
    """Makes `target` a hard link to a file that will never change, or a copy where there can be no link."""
    remove_file(target)  # it may be a link from an interrupted call, and copying onto that would empty its original
    if not (is_remote(source) or is_remote(target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            os.link(source, target)
            return
    copy_file(source, target)


class LogFile:
    """An unbuffered file that grows. `file` has a descriptor, so a process's output can be sent to it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def close(self) -> None:
        """Closes the file, with all that was written now in the folder."""
        self.file.close()


class _UploadedLogFile(LogFile):
    """A log on S3, which cannot append: a temporary file that is uploaded again as it grows."""

    def __init__(self, path: Path) -> None:
        super().__init__(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._path = path
        self._uploaded_bytes = 0
        self._closed = threading.Event()
        self._uploading = threading.Lock()
        threading.Thread(target=self._keep_uploading, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._upload()
        with self._uploading:
            super().close()

    def _keep_uploading(self) -> None:
        while not self._closed.wait(UPLOAD_SECONDS):
            self._upload()

    def _upload(self) -> None:
        with self._uploading, suppress(Exception):  # the next upload makes up for this one
            size = os.fstat(self.file.fileno()).st_size
            if size > self._uploaded_bytes:
                write_bytes(self._path, os.pread(self.file.fileno(), size, 0))
                self._uploaded_bytes = size


def open_log(path: Path) -> LogFile:
    """Returns a new, empty log at `path`."""
    if is_remote(path):
        return _UploadedLogFile(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return LogFile(path.open("wb", buffering=0))


def local_input(path: str) -> str:
    """Returns a path at which this machine can open a data file, a folder or a glob of shards, or a plugin.

    One in a folder on S3 is fetched to the cache with its images, and fetched again if the cache is damaged.
    """
    if not (match := re.fullmatch(rf"(s3://.+?/{layout.INPUTS}/({layout.HASH_PATTERN}))/(.+)", path)):
        return path
    home, content_hash, member = match.groups()
    cache = cache_folder("inputs") / content_hash
    source = cast(Any, locate(home, patient=True))
    listing = source.fs.find(source.path, detail=True)
    sizes = {key.removeprefix(source.path).lstrip("/"): own["size"] for key, own in listing.items() if key[-1] != "/"}
    whole = {name for name, size in sizes.items() if (cache / name).is_file() and (cache / name).stat().st_size == size}
    # The folder is named by the hash of a file that has no images, or by those of all of a folder's or a glob's files.
    if member not in sizes:
        for stale in (file for file in files_in(cache) if relative(file, cache) not in sizes and file.name[0] != "."):
            stale.unlink(missing_ok=True)
        if whole == sizes.keys() and digest({name: file_hash(cache / name) for name in sizes}) != content_hash:
            whole = set()
    elif len(sizes) == 1 and whole and not file_hash(cache / member).startswith(content_hash):
        whole = set()
    for name in sizes.keys() - whole:
        draft = (cache / name).with_name(f".{uuid.uuid4().hex}")
        copy_file(source / name, draft)
        draft.replace(cache / name)
    return str(cache / member)
