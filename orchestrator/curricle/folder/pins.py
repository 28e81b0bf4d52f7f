"""A model's revision, engine and precision: settled by the first run that uses it, and kept by later ones."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from curricle.folder.records import Folder
from curricle.hub import ModelError, ModelInfo, describe
from curricle.planning import Sweep
from curricle_datasets.errors import InputError
from curricle_datasets.hashing import digest
from curricle_trainers.files import names_in, read_json, write_json
from curricle_trainers.recipe import base_state
from curricle_trainers.settings import Config, Model


@dataclass(frozen=True)
class Pin:
    model: str
    revision: str
    """A commit on the hub, or a hash of a local folder's files."""
    engine: str
    precision: str


def _path(folder: Folder, model: Model) -> Path:
    return folder.root / "pins" / f"{digest(model.changed())}.json"


def read_pin(folder: Folder, model: Model) -> Pin | None:
    record = read_json(_path(folder, model))
    return Pin(**record) if record else None


def write_pin(folder: Folder, model: Model, pin: Pin) -> None:
    write_json(_path(folder, model), asdict(pin))


def binding_pin(folder: Folder, model: Model) -> Pin | None:
    """A pin binds only once the folder has a result of that model, so an engine that never started can be changed."""
    stored = {name.partition("-")[0] for part in ("steps", "evals") for name in names_in(folder.root / part)}
    trials = (trial for trial in folder.all_trials().values() if trial.config["model"] == model.model_dump())
    histories = (trial.warm_history or trial.history for trial in trials)
    used = base_state(model).partition("-")[0] in stored or any(
        {h.origin.partition("-")[0], *dict(h.segments)} & stored for h in histories
    )
    return read_pin(folder, model) if used else None


def locate_model(model: Model, path: str, pin: Pin | None) -> tuple[ModelInfo, str]:
    """The model at its pinned revision, if it has one, and that revision."""
    local = Path(path).is_dir()
    if pin and not local and pin.revision.startswith("sha256:"):
        raise ModelError(f"model {model.name}: the folder is no longer beside the sweep file")
    info = describe(path, None if local else pin.revision if pin else model.revision)
    revision = info.revision or fingerprint(Path(path))
    if pin and revision != pin.revision:
        raise InputError(
            f"model {model.name}: its files have changed since this folder first used it. "
            "Restore them, or give the new model another name"
        )
    return info, revision


def settle(folder: Folder, configs: Sequence[Config], path: str, gpus: bool, vllm: bool) -> tuple[Pin, ModelInfo]:
    """The pin for trials of one model."""
    model = configs[0].model
    old = binding_pin(folder, model)
    info, revision = locate_model(model, path, old)
    engine = _one("rollout.engine", {c.rollout.engine for c in configs}, old.engine if old else None, model)
    precision = _one("train.precision", {c.train.precision for c in configs}, old.precision if old else None, model)
    pin = Pin(
        model.name,
        revision,
        engine or ("vllm" if gpus and vllm else "torch"),
        precision or ("bfloat16" if gpus else "float32"),
    )
    if pin.engine == "vllm" and not vllm:
        raise InputError(
            "rollout.engine: vllm is not installed where the jobs run; install Curricle with its `vllm` extra"
        )
    if pin != old:
        write_pin(folder, model, pin)
    return pin, info


def check_pins(folder: Folder, sweep: Sweep) -> None:
    """Refuses a sweep that would pass the folder's results off as another engine's, precision's or model's."""
    configs = defaultdict(list)
    for recipe in sweep.recipes.values():
        configs[recipe.config.model].append(recipe.config)
    for model, own in configs.items():
        if pin := binding_pin(folder, model):
            _one("rollout.engine", {config.rollout.engine for config in own}, pin.engine, model)
            _one("train.precision", {config.train.precision for config in own}, pin.precision, model)
            if Path(path := sweep.source.model_path(model.name)).is_dir():
                with suppress(ModelError):  # its trials fail with that, if they have work left
                    locate_model(model, path, pin)


def _one(key: str, values: set[str], pinned: str | None, model: Model) -> str | None:
    asked = values - {"auto"}
    if len(asked) > 1:
        raise InputError(f"{key}: the trials of {model.name} share their work, so they need one value of it")
    if pinned and asked - {pinned}:
        raise InputError(
            f"{key}: this folder's results for {model.name} were made with {pinned}. "
            f"To use {asked.pop()}, run in another folder"
        )
    return pinned or next(iter(asked), None)


def fingerprint(folder: Path) -> str:
    files = [
        path
        for path in folder.iterdir()
        if path.suffix in (".json", ".safetensors", ".bin", ".model", ".jinja", ".txt")
    ]
    return f"sha256:{digest({path.name: _hash(path, path.stat().st_ctime_ns) for path in files})}"


@lru_cache(maxsize=1024)
def _hash(path: Path, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
