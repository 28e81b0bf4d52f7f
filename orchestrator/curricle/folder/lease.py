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

from curricle.folder.schemas import LeaseSchema
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record, create_exclusively, names_like, read_json, remove_file, touch
from curricle_trainers.storage.layout import LEASE, NUMBER_PATTERN, lease_path

HEARTBEAT_SECONDS = 5.0
EXPIRY = 60.0
"""Seconds of silence after which a holder on another machine counts as dead."""
MAX_CONFLICTS = 20


def _process_space() -> str:
    """Returns a name that is equal for two processes exactly when each can look up the other's pid."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _newest(root: Path) -> int:
    names = names_like(root / LEASE, rf"{NUMBER_PATTERN}\.json")
    return max((int(name.removesuffix(".json")) for name in names), default=0)


def _alive(path: Path) -> Record | None:
    """Returns the record of a lease, or None if there is no such lease or its holder is dead."""
    try:
        silence = time.time() - path.stat().st_mtime
        record = read_json(path, LeaseSchema)
        if record is None:  # being written this instant, or cut short
            return {"pid": "?", "host": "?", "purpose": "starting", "run": None} if abs(silence) < 2 else None
        if record["space"] != _process_space():
            return record | {"silent": silence > 2 * HEARTBEAT_SECONDS} if silence < EXPIRY else None
        process = psutil.Process(record["pid"])
        same = abs(process.create_time() - record["created"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
        return record if same else None
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None


def holder(root: Path) -> Record | None:
    """Returns the record of the live process that holds a folder's lease, or None if the folder is free."""
    return _alive(lease_path(root, _newest(root)))


class Lease:
    """The right to write a sweep folder, held for a `with` block.

    Entering raises InputError if another process has it. `purpose` is the command, which that error names.
    """

    def __init__(self, root: Path, purpose: str, run: int | None = None) -> None:
        self._root = root
        self._released = threading.Event()
        self._touching = threading.Lock()
        self._record = {
            "purpose": purpose,
            "run": run,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "created": psutil.Process().create_time(),
            "space": _process_space(),
            "token": uuid.uuid4().hex,
        }
        self._content = json.dumps(self._record).encode()
        self._number = 0

    def __enter__(self) -> Self:
        waited = False
        conflicts = 0
        while True:
            newest = _newest(self._root)
            if other := _alive(lease_path(self._root, newest)):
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
            if create_exclusively(lease_path(self._root, self._number), self._content):
                break
            conflicts += 1
            if conflicts == MAX_CONFLICTS:
                raise InputError(f"{self._root} is in use: another process keeps taking its lease first")
            time.sleep(0.1)  # the winner's lease may not be listed yet
        if read_json(lease_path(self._root, newest), LeaseSchema):
            remove_file(lease_path(self._root, newest))
        threading.Thread(target=self._heartbeat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with self._touching:
            if not self._is_anothers():
                remove_file(lease_path(self._root, self._number))

    @property
    def lost(self) -> bool:
        """Whether another process took over, having taken this one for dead, or the folder is gone."""
        return _newest(self._root) != self._number or self._is_anothers()

    def _is_anothers(self) -> bool:
        """Returns whether another holder has this lease's number, as numbers start again once all are released."""
        record = read_json(lease_path(self._root, self._number), LeaseSchema)
        return record is not None and record.get("token") != self._record["token"]

    def _heartbeat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with self._touching, suppress(Exception):  # the next beat may get through
                if not (self._released.is_set() or self.lost):
                    touch(lease_path(self._root, self._number), self._content)
