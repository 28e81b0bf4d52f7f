"""The right to write a sweep folder: a numbered file whose holder keeps touching it.

File locks do not work on every shared file system, and exclusive creation does.
"""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from curricle.folder.schemas import NUMBER, LeaseSchema
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record, is_remote, names_like, read_json, remove_file, write_json

HEARTBEAT = 5.0
EXPIRY = 60.0
"""Seconds of silence after which a holder on another machine counts as dead."""
TRIES = 20
CONFLICTS = (409, 412)
"""The statuses with which S3 stores refuse to create an object that another writer has created, or is creating."""


def _process_space() -> str:
    """Equal for two processes exactly when each can look up the other's pid."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _newest(root: Path) -> int:
    names = names_like(root / "lease", rf"{NUMBER}\.json")
    return max((int(name.removesuffix(".json")) for name in names), default=0)


def _path(root: Path, number: int) -> Path:
    return root / "lease" / f"{number}.json"


def _alive(path: Path) -> Record | None:
    try:
        silence, record = time.time() - path.stat().st_mtime, read_json(path, LeaseSchema)
        if record is None:  # being written this instant, or cut short
            return {"pid": "?", "host": "?", "purpose": "starting", "run": None} if abs(silence) < 2 else None
        if record["space"] != _process_space():
            return record | {"silent": silence > 2 * HEARTBEAT} if silence < EXPIRY else None
        process = psutil.Process(record["pid"])
        same = abs(process.create_time() - record["created"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
        return record if same else None
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None


def holder(root: Path) -> Record | None:
    return _alive(_path(root, _newest(root)))


def _create(path: Path, record: Record) -> bool:
    """Writes a lease where there is none, and returns whether it is this one that is there."""
    created = False
    try:
        with path.open("xb") as file:
            created = not is_remote(path)  # S3 decides only when the file is closed
            file.write(json.dumps(record).encode())
    except OSError as error:
        if created:  # on a full disk, the empty file would look like a holder that is starting
            remove_file(path)
        status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
        if not (isinstance(error, FileExistsError) or status in CONFLICTS):
            raise
        # A request whose answer was lost is sent again, and then conflicts with itself.
        return read_json(path) == record
    return True


class Lease:
    """The right to write a sweep folder, held for a `with` block."""

    def __init__(self, root: Path, purpose: str, run: int | None = None) -> None:
        self._root, self._released, self._touching = root, threading.Event(), threading.Lock()
        self._record = {
            "purpose": purpose,
            "run": run,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "created": psutil.Process().create_time(),
            "space": _process_space(),
            "token": uuid.uuid4().hex,
        }

    def __enter__(self) -> Self:
        if not is_remote(self._root):
            (self._root / "lease").mkdir(exist_ok=True)
        waited, conflicts = False, 0
        while True:
            newest = _newest(self._root)
            if other := _alive(_path(self._root, newest)):
                if other["purpose"] == "starting":  # in a moment it is a lease, or it is known to be none
                    time.sleep(0.1)
                    continue
                if other.get("silent"):
                    if not waited:
                        echo(f"The run on {other['host']} has gone silent. Waiting up to {EXPIRY:g} s for its lease")
                    waited = True
                    time.sleep(1)
                    continue
                raise InputError(
                    f"{self._root} is in use by `curricle {other['purpose']}`, "
                    f"process {other['pid']} on {other['host']}"
                )
            self._number = newest + 1
            if _create(_path(self._root, self._number), self._record):
                break
            conflicts += 1
            if conflicts == TRIES:
                raise InputError(f"{self._root} is in use: another process keeps taking its lease first")
            time.sleep(0.1)  # the winner's lease may not be listed yet
        if read_json(_path(self._root, newest), LeaseSchema):
            remove_file(_path(self._root, newest))
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with self._touching:
            if not self._is_anothers():
                remove_file(_path(self._root, self._number))

    @property
    def lost(self) -> bool:
        """Another process took over, having taken this one for dead, or the folder is gone."""
        return _newest(self._root) != self._number or self._is_anothers()

    def _is_anothers(self) -> bool:
        """Returns whether another holder has this lease's number, as numbers start again once all are released."""
        record = read_json(_path(self._root, self._number), LeaseSchema)
        return record is not None and record.get("token") != self._record["token"]

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with self._touching, suppress(Exception):  # the next beat may get through
                path = _path(self._root, self._number)
                if not is_remote(path):
                    os.utime(path)
                elif not (self._released.is_set() or self.lost):
                    write_json(path, self._record)
