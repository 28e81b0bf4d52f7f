"""Logs in a sweep folder: a run's progress, and the output of each job's processes."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from curricle.folder.lease import holder
from curricle.folder.records import Folder
from curricle.folder.status import statuses
from curricle.planning.trial import Trial
from curricle_trainers.storage.files import is_remote, read_bytes, write_bytes

PROGRESS = "progress.log"
UPLOAD_SECONDS = 5.0
FOLLOW_SECONDS = 1.0


class Log:
    """An open log. S3 cannot append, so there it is a local file that is uploaded again as it grows."""

    def __init__(self, path: Path) -> None:
        self._path, self._uploaded = path, 0
        self._closed, self._uploading = threading.Event(), threading.Lock()
        if not is_remote(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(buffering=0) if is_remote(path) else path.open("wb", buffering=0)  # noqa: SIM115
        if is_remote(path):
            threading.Thread(target=self._keep_uploading, daemon=True).start()

    def write(self, line: str) -> None:
        with suppress(OSError):  # a full disk is reported by what matters more
            self.file.write(f"{line}\n".encode(errors="replace"))

    def close(self) -> None:
        if is_remote(self._path):
            self._closed.set()
            self._upload()
        with self._uploading:
            self.file.close()

    def _keep_uploading(self) -> None:
        while not self._closed.wait(UPLOAD_SECONDS):
            self._upload()

    def _upload(self) -> None:
        with self._uploading, suppress(Exception):  # the next upload makes up for this one
            if (size := os.fstat(self.file.fileno()).st_size) > self._uploaded:
                write_bytes(self._path, os.pread(self.file.fileno(), size, 0))
                self._uploaded = size


def read_logs(folder: Folder, trial: Trial | None, follow: bool) -> Iterator[str]:
    """The lines of the latest run's progress, or of the first rank of every job that worked on a trial."""
    shown: dict[Path, int] = {}
    while True:
        more = follow and holder(folder.root) is not None
        if more and trial:
            more = statuses(folder, [trial])[0].state in ("pending", "running")
        for path in _paths(folder, trial):
            with suppress(FileNotFoundError):
                new = read_bytes(path)[shown.get(path, 0) :]
                new = new[: new.rfind(b"\n") + 1] if more else new
                shown[path] = shown.get(path, 0) + len(new)
                yield from new.decode(errors="replace").splitlines()
        if not more:
            return
        time.sleep(FOLLOW_SECONDS)


def _paths(folder: Folder, trial: Trial | None) -> list[Path]:
    if trial is None:
        return [run.path / PROGRESS for run in folder.runs()[-1:]]
    return [
        run.path / "logs" / number / "rank0.log"
        for run in folder.runs()
        for number, event in sorted(run.read("started").items(), key=lambda item: int(item[0]))
        if trial.id in event["trials"]
    ]
