"""Which checkpoints a folder keeps. It is worked out afresh each time, so it holds across restarts."""

from collections.abc import Iterable
from pathlib import Path

from curricle.stages import resume_points
from curricle.trial import Trial
from curricle_trainers.files import files_in, names_in, remove_tree
from curricle_trainers.history import History, state_name
from curricle_trainers.store import MARKER, TRAINING, Store


def prune(
    store: Store, trials: Iterable[Trial] | None, fewest: Iterable[Trial] = (), along: History | None = None
) -> None:
    """Keeps every final checkpoint, and the newest few on the way to each that is still missing.

    A fork that has not started has its parent's checkpoint as its newest, so that one stays too.
    The trials in `fewest` keep only one. Where the trials are unknown, everything stays.
    With `along`, only the checkpoints on that history are judged, and only the trials that pass them are read.
    """
    if trials is None:
        return
    owners = [(trial, history) for trial in trials for history in (trial.history, trial.warm_history) if history]
    judged = read = None
    if along:
        judged = {name for name, _ in along.segments}
        owners = [(trial, h) for trial, h in owners if h.segments and h.segments[0][0] in judged]
        read = {name for _, history in owners for name, _ in history.segments}
    checkpointed, frugal = store.checkpointed(read), {trial.id for trial in fewest}
    needed: set[str] = set()
    for trial, history in owners:
        steps = resume_points(store, history, checkpointed)
        count = 1 if history.steps in steps or trial.id in frugal else trial.config["checkpoint"]["keep"]
        needed.update(history.state(step) for step in steps[-count:])
    for segment, steps in checkpointed.items():
        if judged is None or segment in judged:
            for state in {state_name(segment, step) for step in steps} - needed:
                store.delete_checkpoint(state)


def sweep_up(store: Store) -> None:
    """Deletes what killed writers left behind. Only safe while no job runs."""
    for name in names_in(store.root, "probe-"):
        remove_tree(store.root / name)
    for state in names_in(store.root / "checkpoints"):
        marker, path = store.checkpoint(state), store.checkpoint_path(state)
        if marker is None:
            remove_tree(path)
            continue
        for name in set(names_in(path)) - {MARKER, marker["attempt"]}:
            remove_tree(path / name)


def drop_training_state(store: Store, finished: Iterable[Trial], unfinished: Iterable[Trial]) -> None:
    """Leaves only the weights of final checkpoints, except where an unfinished trial goes on from one."""
    checkpointed = store.checkpointed()
    histories = [h for trial in unfinished for h in (trial.history, trial.warm_history) if h]
    needed = {h.state(step) for h in histories for step in h.among(checkpointed) if step < h.steps}
    finals = {h.final for trial in finished for h in (trial.history, trial.warm_history) if h}
    for state in finals - needed:
        if path := store.part_path(state, TRAINING):
            remove_tree(path)


def size(root: Path) -> int:
    return sum(path.stat().st_size for path in files_in(root / "checkpoints"))
