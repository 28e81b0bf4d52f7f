"""Where a folder's trials stand, with those that only earlier sweeps had."""

from dataclasses import dataclass, replace

from curricle.folder.records import Folder
from curricle.folder.status import TrialStatus, statuses
from curricle.planning.trial import Trial
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import read_json


@dataclass(frozen=True)
class TrialEntry:
    """A trial with its folder and its status."""

    folder: Folder
    trial: Trial
    status: TrialStatus
    superseded: bool
    """Whether only an earlier sweep of the folder had it."""


def has_finished(folder: Folder) -> bool:
    """Returns whether the latest run did all that it set out to."""
    return (read_json(folder.latest().path / layout.RUN_END) or {}).get("reason") == "finished"


def trial_entries(folder: Folder, superseded: bool) -> list[TrialEntry]:
    """Returns the trials of a folder's latest sweep, and with `superseded` also those that only earlier ones had."""
    trials = folder.trials()
    found = [TrialEntry(folder, *own, False) for own in zip(trials, statuses(folder, trials), strict=True)]
    current = {trial.id for trial in trials}
    earlier = [trial for id, trial in folder.all_trials().items() if id not in current] if superseded else []
    if not earlier:
        return found
    # A later run neither retries nor queues these, so each stays as its own last run left it.
    errors: dict[str, str | None] = {}
    for run in folder.runs():
        errors |= {id: None for event in run.read(layout.STARTED).values() for id in event["trials"]}
        errors |= {id: failure["error"] for id, failure in run.read(layout.FAILED).items()}
    for trial, status in zip(earlier, statuses(folder, earlier), strict=True):
        if status.state != "done" and trial.id in errors:
            error = errors[trial.id]
            status = replace(status, state="failed" if error else "stopped", error=error or status.error)
        found.append(TrialEntry(folder, trial, status, True))
    return found
