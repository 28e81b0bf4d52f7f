"""Which checkpoints a folder keeps. It is worked out afresh each time, so it holds across restarts."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from curricle.stages import resume_points
from curricle.trial import Trial
from curricle_trainers.files import names_in
from curricle_trainers.history import state_name
from curricle_trainers.store import MARKER, TRAINING, Store


def prune(store: Store, trials: Iterable[Trial] | None, fewest: Iterable[Trial] = ()) -> None:
    """Keeps every final checkpoint, and the newest few on the way to each that is still missing.

    A fork that has not started has its parent's checkpoint as its newest, so that one stays too.
    The trials in `fewest` keep only one. Where the trials are unknown, everything stays.
    """
    if trials is None:
        return
    checkpointed, frugal = store.checkpointed(), {trial.id for trial in fewest}
    needed: set[str] = set()
    for trial in trials:
        for history in filter(None, (trial.history, trial.warm_history)):
            steps = resume_points(store, history, checkpointed)
            count = 1 if history.steps in steps or trial.id in frugal else trial.config["checkpoint"]["keep"]
            needed.update(history.state(step) for step in steps[-count:])
    for segment, steps in checkpointed.items():
        for state in {state_name(segment, step) for step in steps} - needed:
            store.delete_checkpoint(state)


def sweep_up(store: Store) -> None:
    """Deletes what killed writers left behind. Only safe while no job runs."""
    for state in names_in(store.root / "checkpoints"):
        marker, path = store.checkpoint(state), store.checkpoint_path(state)
        if marker is None:
            shutil.rmtree(path, ignore_errors=True)
            continue
        for name in set(names_in(path)) - {MARKER, marker["attempt"]}:
            shutil.rmtree(path / name, ignore_errors=True)


def drop_training_state(store: Store, finished: Iterable[Trial], unfinished: Iterable[Trial]) -> None:
    """Leaves only the weights of final checkpoints, except where an unfinished trial goes on from one."""
    checkpointed = store.checkpointed()
    histories = [h for trial in unfinished for h in (trial.history, trial.warm_history) if h]
    needed = {h.state(step) for h in histories for step in h.among(checkpointed) if step < h.steps}
    finals = {h.final for trial in finished for h in (trial.history, trial.warm_history) if h}
    for state in finals - needed:
        if path := store.part_path(state, TRAINING):
            shutil.rmtree(path)


def size(root: Path) -> int:
    return sum(path.stat().st_size for path in (root / "checkpoints").rglob("*") if path.is_file())
