"""Looking after a sweep folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from curricle.cluster.failures import is_disk_full
from curricle.folder import retention, transfer
from curricle.folder.lease import Lease
from curricle.folder.records import Folder
from curricle.folder.status import TrialStatus, statuses
from curricle.planning.trial import select
from curricle.results.measures import latest_accuracy
from curricle.terminal.messages import echo
from curricle.tracking.process import Tracking
from curricle_datasets.core.errors import InputError
from curricle_datasets.files.shards import has_data
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_trainers.storage.files import locate
from curricle_trainers.storage.layout import WEIGHTS


def status(folder: str | Path, *, where: Sequence[str] = ()) -> list[TrialStatus]:
    """Returns the status of each trial in a sweep folder, or of those that match `where`."""
    opened = Folder(folder)
    trials = select(opened.trials(), where)
    found = zip(trials, statuses(opened, trials), strict=True)
    return [replace(own, accuracy=latest_accuracy(opened.store, trial, own.step)) for trial, own in found]


def clean(folder: str | Path, *, where: Sequence[str] = ()) -> int:
    """Deletes checkpoints of a folder's trials, or of those that match `where`, and returns the bytes freed.

    Finished trials keep their weights and lose their optimisers. Unfinished ones keep their newest checkpoint.
    """
    opened = Folder(folder)
    store = opened.store
    with ExitStack() as held:
        try:
            held.enter_context(Lease(opened.root, "clean"))
        except OSError as error:  # with no room for a lease, no run can take one either
            if not is_disk_full(error):
                raise
        trials = opened.checkpoint_owners()
        if trials is None:
            raise InputError(
                f"nothing was deleted, since it is not known which checkpoints are needed. {opened.damage()}"
            )
        chosen = select(trials, where)
        before = retention.size(opened.root)
        retention.remove_orphans(store)
        retention.prune(store, trials, fewest=chosen)
        finished = [trial for trial in chosen if store.checkpoint(trial.history.final)]
        unfinished = [trial for trial in trials if not store.part_path(trial.history.final, WEIGHTS)]
        retention.drop_training_state(store, finished, unfinished)
        return before - retention.size(opened.root)


def regrade(folder: str | Path) -> tuple[int, int]:
    """Scores a folder's completions with today's graders. Returns how many it graded, and how many scores changed."""
    from curricle.results.regrade import Regrader, only_trained_on

    opened = Folder(folder)
    source = opened.source()
    trained_on = only_trained_on(opened.trials(), source.document)
    kept = {
        written: copy
        for written, copy in source.copies.items()
        if written in trained_on or not has_data(source.directory / Path(written).expanduser())
    }
    today = opened.plan(replace(source, copies=kept), share=True)
    with Lease(opened.root, "regrade"), GraderSandbox() as sandbox:
        regrader = Regrader(opened, today, sandbox)
        trials = [regrader.regrade(trial) for trial in opened.trials()]
        opened.begin(opened.next_run(), replace(today, trials=trials), selected=[]).end("finished")
        with Tracking(opened.root, source.tracking_uri, echo) as tracking:
            if cause := tracking.finish(timeout=120):
                echo(f"MLflow is behind ({cause}); `curricle sync` catches it up")
    return regrader.completions, regrader.changed


def pack(folder: str | Path, out: str | Path) -> None:
    """Copies a sweep folder, without its weights, to the new folder `out`."""
    transfer.pack(Folder(folder), locate(out))
