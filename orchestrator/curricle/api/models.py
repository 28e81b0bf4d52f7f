"""Saving a trial as a Hugging Face model."""

from collections.abc import Sequence
from pathlib import Path

from curricle.folder.pins import locate_model, read_pin
from curricle.folder.records import Folder
from curricle.trial import select
from curricle_datasets.errors import InputError
from curricle_trainers.files import names_in
from curricle_trainers.job import Runtime
from curricle_trainers.settings import Lora, Model
from curricle_trainers.store import WEIGHTS


def save_model(folder: str | Path, out: str | Path, *, where: Sequence[str] = (), adapter: bool = False) -> int:
    """Writes one trial's newest weights as a Hugging Face folder, and gives their step."""
    opened, out = Folder(folder), Path(out)
    trial, *others = select(opened.trials(), where)
    if others:
        raise InputError(f"{len(others) + 1} trials match; pick one, as with --where trial={trial.id}")
    if out.is_file() or names_in(out):
        raise InputError(f"{out} already exists; give a new or empty folder")
    step = max(trial.history.among(opened.store.checkpointed()), default=0)
    model = Model(**trial.config["model"])
    pin = read_pin(opened, model)
    if pin is None or (trial.steps and not step):
        raise InputError(f"trial {trial.name} has no checkpoint yet")
    stages = [(trial.warm_history.final, Lora(**trial.config["warm_start"]["lora"]))] if trial.warm_history else []
    stages += [(trial.history.state(step), Lora(**trial.config["lora"]))] if step else []
    for state, _ in stages:
        if not opened.store.is_sound(state, WEIGHTS):
            path = opened.store.checkpoint_path(state)
            raise InputError(f"{path} has no sound weights; delete it, and `curricle resume` trains it again")
    info, _ = locate_model(model, opened.source().model_path(model.name), pin)
    from curricle_trainers import weights

    weights.save_model(opened.store, Runtime(info.path, info.revision, precision=pin.precision), stages, out, adapter)
    return step
