"""What a run has to say of its jobs and trials, to its folder and to the user."""

import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from curricle.execution.progress import Progress
from curricle.execution.time_left import TimeLeft
from curricle.folder.records import Run
from curricle.terminal.messages import counted
from curricle_trainers.storage import layout

ESTIMATE_SECONDS = 2.0
"""How often the time left is worked out, which takes a pass over all stages."""


class Journal:
    """A run's records, its display, its job numbers and its failed trials. It outlasts rounds and restarts of Ray."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self.run = run
        self.progress = progress
        self.job_numbers = count(1)
        self.failed: set[str] = set()
        self.time_left = TimeLeft()
        self._estimated = 0.0

    def estimate(self, now: bool = False) -> None:
        """Shows the time left, and records it for `status`. Unless it is needed `now`, a recent estimate will do."""
        if now or time.monotonic() - self._estimated > ESTIMATE_SECONDS:
            before, self.progress.seconds_left = self.progress.seconds_left, self.time_left.seconds()
            self._estimated = time.monotonic()
            if self.progress.seconds_left != before:
                with suppress(OSError):  # nothing depends on it
                    self.run.note_time_left(self.progress.seconds_left)

    def fail(self, trials: set[str], error: str, log: str | None = None) -> None:
        """Records that these trials have failed."""
        self.failed |= trials
        for id in sorted(trials):
            self.run.write(layout.FAILED, id, {"error": error, "log": log})

    def refuse(self, faults: Mapping[str, set[str]]) -> None:
        """Announces and records the trials that fail before any job of theirs starts, given by cause."""
        for error, trials in faults.items():
            self.progress.echo(f"{counted(len(trials), 'trial')} failed: {error}")
            self.fail(trials - self.failed, error)
