"""Moves results between folders: adopting another sweep's, and packing a study without its weights."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from curricle.folder.pins import Pin, binding_pin, has_revision, read_pin, write_pin
from curricle.folder.records import HEADER, Folder, new_header
from curricle.folder.spares import SPARE, write_with_spare
from curricle.planning.planner import Sweep
from curricle.planning.stages import resume_points
from curricle.planning.trial import Trial
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.settings import ModelConfig
from curricle_trainers.storage.files import (
    copy_file,
    files_in,
    is_remote,
    names_in,
    names_like,
    relative,
    remove_file,
    write_json,
)
from curricle_trainers.storage.store import MARKER, TRAINING, WEIGHTS, Store, files_of
from curricle_trainers.trial.history import History

PACKED = ("sweeps", "runs", "inputs", "pins", "decisions", "steps", "evals", "images", SPARE)
IMAGE = r"[0-9a-f]+\.jpg"


def import_results(folder: Folder, other: Folder, sweep: Sweep, trials: Sequence[Trial]) -> None:
    """Copies what `other` has of these trials' states, where it was made with the same model in the same way."""
    histories: dict[ModelConfig, set[History]] = {}
    for trial in trials:
        own = histories.setdefault(sweep.specs[trial.id].config.model, set())
        own.update(filter(None, (trial.history, trial.warm_history)))
    stepped, checkpointed, adopted = other.store.steps_with_metrics(), other.store.checkpointed(), 0
    evaluated = other.store.evaluation_keys()
    for model, own in histories.items():
        if not (pin := read_pin(other, model)) or not _agrees(folder, model, pin, sweep):
            continue
        write_pin(folder, model, binding_pin(folder, model) or pin)
        for history in own:
            for state in (history.origin, *map(history.state, history.stored_steps(stepped))):
                adopted += _copy_results(other.store, folder.store, state, evaluated.get(state, ()))
            for state in map(history.state, reversed(resume_points(other.store, history, checkpointed))):
                _link_checkpoint(other.store, folder.store, state)
                if folder.store.part_path(state, WEIGHTS):
                    break
    theirs, ours = (set(names_like(side.root / "images", IMAGE)) for side in (other, folder))
    for name in theirs - ours if adopted else ():
        copy_file(other.root / "images" / name, folder.root / "images" / name)
    echo(f"Adopted {adopted:,} steps and evaluations from {other.root}")


def _agrees(folder: Folder, model: ModelConfig, pin: Pin, sweep: Sweep) -> bool:
    configs = [spec.config for spec in sweep.specs.values() if spec.config.model == model]
    asked = {value for c in configs for value in (c.rollout.engine, c.train.precision)} - {"auto"}
    path, own = Path(sweep.source.model_path(model.name)), binding_pin(folder, model) or pin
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
    from curricle_trainers.storage.evaluations import find_completions

    copied = 0
    if not target.step(state) and (record := source.step(state)):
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
    """Checkpoints are never changed, so on one file system two folders can hold the same files."""
    marker = source.checkpoint(state)
    if not marker or target.part_path(state, WEIGHTS):
        return
    if source.verify(state, WEIGHTS):
        parts = (WEIGHTS, TRAINING) if source.verify(state, TRAINING) else (WEIGHTS,)
        old, new = (store.checkpoint_path(state) / marker["attempt"] for store in (source, target))
        # Backwards, so that a part's index comes last, as when torch writes it.
        for name in sorted((name for part in parts for name in files_of(marker, part)), reverse=True):
            _link(old / name, new / name)
        target.finish_checkpoint(state, marker)
    elif not source.part_path(state, WEIGHTS) and not target.checkpoint(state):
        write_json(target.checkpoint_path(state) / MARKER, marker)


def _link(source: Path, target: Path) -> None:
    remove_file(target)  # an interrupted adoption leaves links, and copying onto one would empty its original
    if not (is_remote(source) or is_remote(target)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            return os.link(source, target)
    copy_file(source, target)


def pack(folder: Folder, out: Path) -> None:
    """A final checkpoint leaves only its marker, which says that the trial was trained."""
    if out.is_file() or names_in(out) or f"{out.resolve()}/".startswith(f"{folder.root.resolve()}/"):
        raise InputError(f"{out}: give a new or empty folder, outside the sweep's")
    histories = (h for trial in folder.all_trials().values() for h in (trial.history, trial.warm_history) if h)
    markers = {history.final: folder.store.checkpoint(history.final) for history in histories}
    for part in PACKED:
        for path in files_in(folder.root / part):
            if path != folder.root / SPARE / HEADER:  # a header comes last, since it marks the pack as whole
                copy_file(path, out / relative(path, folder.root))
    for state, marker in markers.items():
        if marker:
            write_json(Store(out).checkpoint_path(state) / MARKER, marker)
    write_with_spare(out, HEADER, new_header())
