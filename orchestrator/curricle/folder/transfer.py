"""Moves results between folders: importing another sweep's, and packing a study without its weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from curricle.folder.pins import Pin, binding_pin, has_revision, read_pin, write_pin
from curricle.folder.records import Folder, new_header
from curricle.folder.spares import write_with_spare
from curricle.planning.planner import Sweep
from curricle.planning.stages import resume_points
from curricle.planning.trial import Trial
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.settings import ModelConfig
from curricle_trainers.storage.files import (
    copy_file,
    files_in,
    link_or_copy,
    names_in,
    names_like,
    relative,
    write_json,
)
from curricle_trainers.storage.layout import (
    HEADER,
    IMAGE_PATTERN,
    IMAGES,
    MARKER,
    PACKED,
    TRAINING,
    WEIGHTS,
    spare_path,
)
from curricle_trainers.storage.rollouts import read_groups, write_rollouts
from curricle_trainers.storage.store import Store, files_of
from curricle_trainers.trial.history import History
from curricle_trainers.trial.templates import is_corrected


def import_results(folder: Folder, other: Folder, sweep: Sweep, trials: Sequence[Trial]) -> None:
    """Copies what `other` has of these trials' states, where it was made with the same model in the same way."""
    histories: dict[ModelConfig, set[History]] = {}
    for trial in _asked_alike(other, sweep, trials):
        own = histories.setdefault(sweep.specs[trial.id].config.model, set())
        own.update(filter(None, (trial.history, trial.warm_history)))
    stepped = other.store.steps_with_metrics()
    checkpointed = other.store.checkpointed()
    evaluated = other.store.evaluation_keys()
    imported = 0
    for model, own in histories.items():
        if not (pin := read_pin(other, model)) or not _agrees(folder, model, pin, sweep):
            continue
        write_pin(folder, model, binding_pin(folder, model) or pin)
        for history in own:
            for state in (history.origin, *map(history.state, history.stored_steps(stepped))):
                imported += _copy_results(other.store, folder.store, state, evaluated.get(state, ()))
            for state in map(history.state, reversed(resume_points(other.store, history, checkpointed))):
                _link_checkpoint(other.store, folder.store, state)
                if folder.store.part_path(state, WEIGHTS):
                    break
    theirs, ours = (set(names_like(side.root / IMAGES, IMAGE_PATTERN)) for side in (other, folder))
    for name in theirs - ours if imported else ():
        copy_file(other.root / IMAGES / name, folder.root / IMAGES / name)
    echo(f"Adopted {imported:,} steps and evaluations from {other.root}")


def _asked_alike(other: Folder, sweep: Sweep, trials: Sequence[Trial]) -> Iterator[Trial]:
    """Yields the trials whose tokens are the same in both folders, and warns of the rest.

    An id cannot tell, since a correction's effect depends on the chat template, which a plan does not load.
    """
    theirs = {is_corrected(trial.training_versions) for trial in other.all_trials().values()}
    changed: dict[str, bool] = {}
    for trial in trials:
        spec, differs = sweep.specs[trial.id], False
        if theirs - {is_corrected(trial.training_versions)} and (pin := read_pin(other, spec.config.model)):
            from curricle_trainers.data.corrections import rendering_changed

            path = sweep.source.model_path(spec.config.model.name)
            key = digest(path, spec.content, spec.prompt.non_default(), [own.key for own in spec.evaluations])
            if key not in changed:
                changed[key] = rendering_changed(spec, path, None if Path(path).is_dir() else pin.revision)
            differs = changed[key]
        if differs:
            echo(f"warning: not reusing results for {trial.name}: its prompts or SFT targets have been corrected")
        else:
            yield trial


def _agrees(folder: Folder, model: ModelConfig, pin: Pin, sweep: Sweep) -> bool:
    """Returns whether results that were made under `pin` may count as this folder's, and warns if not."""
    configs = [spec.config for spec in sweep.specs.values() if spec.config.model == model]
    asked = {value for c in configs for value in (c.rollout.engine, c.train.precision)} - {"auto"}
    path = Path(sweep.source.model_path(model.name))
    own = binding_pin(folder, model) or pin
    if path.is_dir():  # two pins of one local model may differ in the notes that they cover
        same = (
            all(has_revision(path, each.revision) for each in (own, pin)) and replace(own, revision=pin.revision) == pin
        )
    else:
        same = own == pin
    if same and asked <= {pin.engine, pin.precision}:
        return True
    echo(f"warning: not reusing results for {model.name}: they are of another revision, engine or precision")
    return False


def _copy_results(source: Store, target: Store, state: str, keys: Sequence[str]) -> int:
    """Copies a state's step and evaluations where `target` lacks them, and returns how many it copied."""
    from curricle_trainers.storage.evaluations import find_completions

    copied = 0
    if not target.step(state) and (record := source.step(state)):
        if groups := read_groups(source, state):
            write_rollouts(target, state, groups)
        write_json(target.step_path(state), record)
        copied += 1
    for key in keys:
        summary = None if target.evaluation(state, key) else source.evaluation(state, key)
        if summary and find_completions(source, state, key) is not None:
            copy_file(source.evaluation_path(state, key, "parquet"), target.evaluation_path(state, key, "parquet"))
            write_json(target.evaluation_path(state, key), summary)
            copied += 1
    return copied


def _link_checkpoint(source: Store, target: Store, state: str) -> None:
    """Links or copies a state's sound checkpoint. Checkpoints never change, so two folders can hold the same files."""
    marker = source.checkpoint(state)
    if not marker or target.part_path(state, WEIGHTS):
        return
    if source.verify(state, WEIGHTS):
        parts = (WEIGHTS, TRAINING) if source.verify(state, TRAINING) else (WEIGHTS,)
        old, new = (store.checkpoint_path(state) / marker["attempt"] for store in (source, target))
        # Backwards, so that a part's index comes last, as when torch writes it.
        for name in sorted((name for part in parts for name in files_of(marker, part)), reverse=True):
            link_or_copy(old / name, new / name)
        target.finish_checkpoint(state, marker)
    elif not source.part_path(state, WEIGHTS) and not target.checkpoint(state):
        write_json(target.checkpoint_path(state) / MARKER, marker)


def pack(folder: Folder, out: Path) -> None:
    """Copies a folder to `out` without its checkpoints and its MLflow store.

    A final checkpoint leaves only its marker, which says that the trial was trained.
    """
    if out.is_file() or names_in(out) or f"{out.resolve()}/".startswith(f"{folder.root.resolve()}/"):
        raise InputError(f"{out}: give a new or empty folder, outside the sweep's")
    histories = (h for trial in folder.all_trials().values() for h in (trial.history, trial.warm_history) if h)
    markers = {history.final: folder.store.checkpoint(history.final) for history in histories}
    spare_header = spare_path(folder.root, folder.root / HEADER)
    for part in PACKED:
        for path in files_in(folder.root / part):
            if path != spare_header:  # a header comes last, since it marks the pack as whole
                copy_file(path, out / relative(path, folder.root))
    for state, marker in markers.items():
        if marker:
            write_json(Store(out).checkpoint_path(state) / MARKER, marker)
    write_with_spare(out, HEADER, new_header())
