"""The right to write a sweep folder: a numbered file whose holder keeps touching it.

File locks do not work on every shared file system, and exclusive creation does.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from curricle.progress import say
from curricle_datasets.errors import InputError
from curricle_trainers.files import Record, is_remote, names_in, read_json, write_json

HEARTBEAT = 5.0
EXPIRY = 60.0
"""Seconds of silence after which a holder on another machine counts as dead."""


def _process_space() -> str:
    """Equal for two processes exactly when each can look up the other's pid."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _newest(root: Path) -> int:
    return max((int(name[:-5]) for name in names_in(root / "lease") if name[:-5].isdigit()), default=0)


def _path(root: Path, number: int) -> Path:
    return root / "lease" / f"{number}.json"


def _alive(path: Path) -> Record | None:
    try:
        silence, record = time.time() - path.stat().st_mtime, read_json(path)
        if record is None:  # being written this instant, or cut short
            return {"pid": "?", "host": "?", "purpose": "starting", "run": None} if silence < 2 else None
        if record["space"] != _process_space():
            return record | {"silent": silence > 2 * HEARTBEAT} if silence < EXPIRY else None
        process = psutil.Process(record["pid"])
        same = abs(process.create_time() - record["created"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
        return record if same else None
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None


def holder(root: Path) -> Record | None:
    return _alive(_path(root, _newest(root)))


class Lease:
    def __init__(self, root: Path, purpose: str, run: int | None = None) -> None:
        self._root, self._released, self._touching = root, threading.Event(), threading.Lock()
        self._record = {
            "purpose": purpose,
            "run": run,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "created": psutil.Process().create_time(),
            "space": _process_space(),
        }

    def __enter__(self) -> Self:
        if not is_remote(self._root):
            (self._root / "lease").mkdir(exist_ok=True)
        waited = False
        while True:
            newest = _newest(self._root)
            if other := _alive(_path(self._root, newest)):
                if other.get("silent"):
                    if not waited:
                        say(f"The run on {other['host']} has gone silent. Waiting up to {EXPIRY:g} s for its lease")
                    waited = True
                    time.sleep(1)
                    continue
                raise InputError(
                    f"{self._root} is in use by `curricle {other['purpose']}`, "
                    f"process {other['pid']} on {other['host']}"
                )
            self._number = newest + 1
            try:
                with _path(self._root, self._number).open("xb") as file:
                    file.write(json.dumps(self._record).encode())
                break
            except FileExistsError:
                continue
            except OSError:  # on a full disk, an empty file would look like a holder that is starting
                self.__exit__()
                raise
        _path(self._root, newest).unlink(missing_ok=True)
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with self._touching:
            _path(self._root, self._number).unlink(missing_ok=True)

    @property
    def lost(self) -> bool:
        """Another process took over, having taken this one for dead, or the folder is gone."""
        return _newest(self._root) != self._number

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with self._touching, suppress(Exception):  # the next beat may get through
                path = _path(self._root, self._number)
                if not is_remote(path):
                    os.utime(path)
                elif not (self._released.is_set() or self.lost):
                    write_json(path, self._record)
