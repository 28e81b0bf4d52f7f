"""What a run has to say of its jobs and trials, to its folder and to the user."""

from collections.abc import Mapping
from itertools import count

from curricle.execution.progress import Progress
from curricle.folder.records import Run
from curricle.terminal.messages import counted
from curricle_trainers.storage import layout


class Journal:
    """A run's records, its display, its job numbers and its failed trials. It outlasts rounds and restarts of Ray."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self.run = run
        self.progress = progress
        self.job_numbers = count(1)
        self.failed: set[str] = set()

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
