"""Moves results between folders: adopting another sweep's, and packing a study without its weights."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from curricle.folder.pins import Pin, binding_pin, fingerprint, read_pin, write_pin
from curricle.folder.records import FORMAT, HEADER, Folder
from curricle.planning import Sweep
from curricle.progress import say
from curricle.stages import resume_points
from curricle.trial import Trial
from curricle_datasets.errors import InputError
from curricle_trainers.files import copy_file, files_in, is_remote, names_in, relative, write_bytes, write_json
from curricle_trainers.history import History
from curricle_trainers.settings import Model
from curricle_trainers.store import MARKER, WEIGHTS, Store

PACKED = ("sweeps", "runs", "inputs", "pins", "decisions", "steps", "evals", "images")


def adopt(folder: Folder, other: Folder, sweep: Sweep, trials: Sequence[Trial]) -> None:
    """Copies what `other` has of these trials' states, where it was made with the same model in the same way."""
    histories: dict[Model, set[History]] = {}
    for trial in trials:
        own = histories.setdefault(sweep.recipes[trial.id].config.model, set())
        own.update(filter(None, (trial.history, trial.warm_history)))
    stepped, checkpointed, adopted = other.store.stepped(), other.store.checkpointed(), 0
    evaluated: dict[str, list[str]] = {}
    for name in names_in(other.root / "evals"):
        if name.endswith(".json"):
            evaluated.setdefault(name.split(".")[0], []).append(name.split(".")[1])
    for model, own in histories.items():
        if not (pin := read_pin(other, model)) or not _agrees(folder, model, pin, sweep):
            continue
        write_pin(folder, model, pin)
        for history in own:
            for state in (history.origin, *map(history.state, history.among(stepped))):
                adopted += _copy_results(other.store, folder.store, state, evaluated.get(state, ()))
            for step in resume_points(other.store, history, checkpointed)[-1:]:
                _link_checkpoint(other.store, folder.store, history.state(step))
    for name in set(names_in(other.root / "images")) - set(names_in(folder.root / "images")) if adopted else ():
        copy_file(other.root / "images" / name, folder.root / "images" / name)
    say(f"Adopted {adopted:,} steps and evaluations from {other.root}")


def _agrees(folder: Folder, model: Model, pin: Pin, sweep: Sweep) -> bool:
    configs = [recipe.config for recipe in sweep.recipes.values() if recipe.config.model == model]
    asked = {value for c in configs for value in (c.rollout.engine, c.train.precision)} - {"auto"}
    path = sweep.source.model_path(model.name)
    same_files = not Path(path).is_dir() or fingerprint(Path(path)) == pin.revision
    if same_files and binding_pin(folder, model) in (None, pin) and asked <= {pin.engine, pin.precision}:
        return True
    say(f"warning: not reusing results for {model.name}: they are of another revision, engine or precision")
    return False


def _copy_results(source: Store, target: Store, state: str, keys: Sequence[str]) -> int:
    copied = 0
    if not target.step(state) and (record := source.step(state)):
        write_json(target.step_path(state), record)
        copied += 1
    for key in keys:
        if not target.evaluation(state, key) and (summary := source.evaluation(state, key)):
            write_bytes(
                target.evaluation_path(state, key, "parquet"),
                source.evaluation_path(state, key, "parquet").read_bytes(),
            )
            write_json(target.evaluation_path(state, key), summary)
            copied += 1
    return copied


def _link_checkpoint(source: Store, target: Store, state: str) -> None:
    """Checkpoints are never changed, so on one file system two folders can hold the same files."""
    marker, weights = source.checkpoint(state), source.part_path(state, WEIGHTS)
    if not marker or target.part_path(state, WEIGHTS):
        return
    if weights:
        for path in files_in(weights.parent):
            _link(path, target.checkpoint_path(state) / marker["attempt"] / relative(path, weights.parent))
    write_json(target.checkpoint_path(state) / MARKER, marker)


def _link(source: Path, target: Path) -> None:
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
            copy_file(path, out / relative(path, folder.root))
    for state, marker in markers.items():
        if marker:
            write_json(Store(out).checkpoint_path(state) / MARKER, marker)
    write_json(out / HEADER, {"format": FORMAT, "id": uuid.uuid4().hex})
