"""Which checkpoints a folder keeps. It is worked out afresh each time, so it holds across restarts."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from curricle.planning.stages import resume_points
from curricle.planning.trial import Trial
from curricle_trainers.storage.files import files_in, is_link, names_like, remove_files
from curricle_trainers.storage.layout import CHECKPOINTS, PROBE_FILE_PATTERN, PROBE_PATTERN, TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store, by_segment
from curricle_trainers.trial.history import History


def prune(
    store: Store, trials: Iterable[Trial] | None, fewest: Iterable[Trial] = (), along: History | None = None
) -> None:
    """Deletes the checkpoints that these trials have passed and that none of them needs.

    Every final checkpoint stays, and the newest few on the way to each whose weights are still missing. A fork that
    has not started has its parent's checkpoint as its newest, so that one stays too. The trials in `fewest` keep only
    one. A checkpoint that is on no trial's history stays, and so does everything where the trials are unknown.
    Under `checkpoint.final: weights`, a final checkpoint loses its optimisers once no trial is to go on from it.
    With `along`, jobs may be running: only finished checkpoints on that history are considered.
    """
    if trials is None:
        return
    owners = [(trial, history) for trial in trials for history in _histories(trial)]
    if along:
        segments = {name for name, _ in along.segments}
        owners = [(trial, history) for trial, history in owners if history.segments[0][0] in segments]
    checkpointed = store.checkpointed({name for _, history in owners for name, _ in history.segments})
    stored = checkpointed if along else by_segment(store.checkpoint_states())
    considered = {name: steps for name, steps in stored.items() if not along or name in segments}
    passed = {history.state(step) for _, history in owners for step in history.stored_steps(considered)}
    finals = {history.final for _, history in owners}
    frugal = {trial.id for trial in fewest}
    with suppress(OSError):  # a full disk is when pruning matters most
        for state in finals & passed:
            store.flag_final(state)
    needed: set[str] = set()
    for trial, history in owners:
        points = resume_points(store, history, checkpointed)
        if history.steps in points and store.part_path(history.final, WEIGHTS):  # a pack's marker has no weights
            continue
        steps = [step for step in points if step < history.steps]
        keep = trial.config["checkpoint"]["keep"]
        needed.update(map(history.state, _newest_sound(store, history, steps) if trial.id in frugal else steps[-keep:]))
        later = (history.state(step) for step in history.stored_steps(stored) if step > max(steps, default=0))
        needed.update(state for state in later if _was_written_whole(store, state))
    for state in passed - needed - finals:
        if not store.is_final(state):
            store.delete_checkpoint(state)
    for state in (_asked_for_weights(owners) & passed) - needed:
        _keep_only_weights(store, state)


def dead_ends(trials: Iterable[Trial]) -> set[str]:
    """Returns the final states that need no optimisers: no trial passes them, or ends there and keeps them."""
    owners = [(trial, history) for trial in trials for history in _histories(trial)]
    finals = _asked_for_weights(owners)
    steps = by_segment(finals)
    return finals - {h.state(step) for _, h in owners for step in h.stored_steps(steps) if step < h.steps}


def _asked_for_weights(owners: list[tuple[Trial, History]]) -> set[str]:
    """Returns the final states of which every trial that ends there keeps only the weights."""
    whole = {history.final for trial, history in owners if trial.config["checkpoint"]["final"] == "all"}
    return {history.final for _, history in owners} - whole


def _keep_only_weights(store: Store, state: str) -> None:
    if marker := store.checkpoint(state):
        store.delete_part(state, marker["attempt"], TRAINING)


def _histories(trial: Trial) -> list[History]:
    return [history for history in (trial.history, trial.warm_history) if history and history.steps]


def _newest_sound(store: Store, history: History, steps: list[int]) -> list[int]:
    """Returns the last of `steps` whose checksums hold, in a list. With none, it returns them all."""
    for step in reversed(steps):
        if len(steps) == 1 or all(store.verify(history.state(step), part) for part in (WEIGHTS, TRAINING)):
            return [step]
    return steps


def _was_written_whole(store: Store, state: str) -> bool:
    """Returns whether an attempt at a state has its last part, so that restoring a marker would make it usable."""
    return any(store.has_part(state, attempt, TRAINING) for attempt in store.attempts(state))


def remove_orphans(store: Store) -> None:
    """Deletes what killed writers left behind. Only safe while no job runs.

    An attempt that got as far as its weights stays, unless a sound one of the same state makes it needless.
    """
    for name in names_like(store.root, PROBE_PATTERN):
        if not is_link(store.root / name):
            remove_files(store.root / name, PROBE_FILE_PATTERN)
    for state in store.checkpoint_states():
        marker = store.checkpoint(state)
        for attempt in store.attempts(state):
            named = marker is not None and marker["attempt"] == attempt
            if not named and (not store.has_part(state, attempt, WEIGHTS) or store.verify(state, WEIGHTS)):
                store.delete_attempt(state, attempt)


def drop_training_state(store: Store, finished: Iterable[Trial], unfinished: Iterable[Trial]) -> None:
    """Leaves only the weights of final checkpoints, except where an unfinished trial goes on from one."""
    checkpointed = store.checkpointed()
    histories = [history for trial in unfinished for history in _histories(trial)]
    needed = {h.state(step) for h in histories for step in h.stored_steps(checkpointed) if step < h.steps}
    for state in {history.final for trial in finished for history in _histories(trial)} - needed:
        _keep_only_weights(store, state)


def size(root: Path) -> int:
    """Returns the bytes that a folder's checkpoints take."""
    return sum(path.stat().st_size for path in files_in(root / CHECKPOINTS))
