"""Logs in a sweep folder: a run's progress, and the output of each job's processes."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from curricle.folder.lease import holder
from curricle.folder.records import Folder
from curricle.folder.status import statuses
from curricle.planning.trial import Trial
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import open_log, read_bytes

FOLLOW_SECONDS = 1.0


class Log:
    """A log that is open for writing, by lines or through the descriptor of `file`."""

    def __init__(self, path: Path) -> None:
        self._log = open_log(path)
        self.file = self._log.file

    def write(self, line: str) -> None:
        """Adds a line, unless the disk is full."""
        with suppress(OSError):  # a full disk is reported by what matters more
            self.file.write(f"{line}\n".encode(errors="replace"))

    def close(self) -> None:
        """Closes the log."""
        self._log.close()


def read_logs(folder: Folder, trial: Trial | None, follow: bool) -> Iterator[str]:
    """Yields the lines of the latest run's progress, or of the first rank of every job that worked on `trial`.

    With `follow`, it waits for more until the run or the trial has ended.
    """
    offsets: dict[Path, int] = {}
    while True:
        more = follow and holder(folder.root) is not None
        if more and trial:
            more = statuses(folder, [trial])[0].state in ("pending", "running")
        for path in _paths(folder, trial):
            with suppress(FileNotFoundError):
                new = read_bytes(path)[offsets.get(path, 0) :]
                new = new[: new.rfind(b"\n") + 1] if more else new
                offsets[path] = offsets.get(path, 0) + len(new)
                yield from new.decode(errors="replace").splitlines()
        if not more:
            return
        time.sleep(FOLLOW_SECONDS)


def _paths(folder: Folder, trial: Trial | None) -> list[Path]:
    if trial is None:
        return [run.path / layout.PROGRESS_LOG for run in folder.runs()[-1:]]
    return [
        layout.process_log_path(layout.job_logs_path(run.path, number), "rank0")
        for run in folder.runs()
        for number, event in sorted(run.read(layout.STARTED).items(), key=lambda item: int(item[0]))
        if trial.id in event["trials"]
    ]
