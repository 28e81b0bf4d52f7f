"""Pins: a model's revision, engine and precision, chosen by the first run that uses it and kept by later ones."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import combinations, islice
from pathlib import Path

from curricle.folder.records import Folder
from curricle.folder.schemas import PinSchema
from curricle.folder.spares import read_with_spare, write_with_spare
from curricle.planning.hub import ModelError, ModelInfo, describe
from curricle.planning.planner import Sweep
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_trainers.engines.base import ENGINES, auto_engine
from curricle_trainers.runtime import auto_precision
from curricle_trainers.settings import ModelConfig, TrialConfig
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import names_in, relative, sha256
from curricle_trainers.trial.identity import base_state

MODEL_FILES = re.compile(
    r"[^.].*\.(safetensors|model|jinja|index\.json)|(pytorch|adapter)_model.*\.bin"
    r"|((generation|adapter|tokenizer|processor|preprocessor|video_preprocessor|quantize|quantization)_)?config\.json"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab|chat_template|tekken)\.json|(vocab|merges)\.txt"
)
"""The files of a local model that decide what it computes: weights, configs, the tokenizer and templates."""
FIRST_SUFFIXES = (".json", ".safetensors", ".bin", ".model", ".jinja", ".txt")
"""The first release hashed every file with one of these, notes and results too."""
MAX_GUESSES = 20_000
"""How many sets of such files are tried against one of its pins."""


@dataclass(frozen=True)
class Pin:
    """How a folder's results for one model are made, with nothing left at `auto`."""

    model: str
    revision: str
    """A commit on the hub, or a hash of a local folder's files."""
    engine: str
    precision: str


def _name(folder: Folder, model: ModelConfig) -> str:
    return relative(layout.pin_path(folder.root, digest(model.non_default())), folder.root)


def read_pin(folder: Folder, model: ModelConfig) -> Pin | None:
    """Returns a model's pin, or None if the folder has none that can be read."""
    record = read_with_spare(folder.root, _name(folder, model), PinSchema)
    return Pin(record["model"], record["revision"], record["engine"], record["precision"]) if record else None


def write_pin(folder: Folder, model: ModelConfig, pin: Pin) -> None:
    """Stores a model's pin."""
    write_with_spare(folder.root, _name(folder, model), asdict(pin))


def has_results(folder: Folder, model: ModelConfig) -> bool:
    """Returns whether the folder holds a step or an evaluation of a model."""
    names = (name for part in (layout.STEPS, layout.EVALS) for name in names_in(folder.root / part))
    stored = {name.partition("-")[0] for name in names}
    trials = (trial for trial in folder.all_trials().values() if trial.config["model"] == model.model_dump())
    histories = (trial.warm_history or trial.history for trial in trials)
    return base_state(model).partition("-")[0] in stored or any(
        {h.origin.partition("-")[0], *dict(h.segments)} & stored for h in histories
    )


def binding_pin(folder: Folder, model: ModelConfig) -> Pin | None:
    """Returns the pin that a run must keep to, or None.

    A pin binds only once the folder has a result of that model, so an engine that never started can be changed.
    """
    return read_pin(folder, model) if has_results(folder, model) else None


def locate_model(model: ModelConfig, path: str, pin: Pin | None) -> tuple[ModelInfo, str]:
    """Returns a model's description and revision: the pinned one, if there is a pin, and else today's."""
    local = Path(path).is_dir()
    if pin and not local and pin.revision.startswith("sha256:"):
        raise ModelError(f"model {model.name}: the folder is no longer beside the sweep file")
    wanted = pin.revision if pin else model.revision
    info = describe(path, None if local else wanted)
    if pin and not (has_revision(Path(path), pin.revision) if local else info.revision == pin.revision):
        raise InputError(
            f"model {model.name}: its files have changed since this folder first used it. "
            "Restore them, or give the new model another name"
        )
    if pin:
        return info, pin.revision
    return info, info.revision or fingerprint(Path(path))


def resolve_pin(
    folder: Folder, configs: Sequence[TrialConfig], path: str, gpus: bool, installed: Collection[str]
) -> tuple[Pin, ModelInfo]:
    """Returns the pin for trials of one model, and the model's description. A new pin is stored.

    `auto` is decided by `gpus`, whether the jobs get any, and `installed`, the engines that their nodes can start.
    """
    model = configs[0].model
    old = binding_pin(folder, model)
    info, revision = locate_model(model, path, old)
    engines: set[str] = {config.rollout.engine for config in configs}
    precisions: set[str] = {config.train.precision for config in configs}
    engine = _one_value("rollout.engine", engines, old.engine if old else None, model)
    precision = _one_value("train.precision", precisions, old.precision if old else None, model)
    pin = Pin(model.name, revision, engine or auto_engine(gpus, installed), precision or auto_precision(gpus))
    package = ENGINES[pin.engine].package
    if package and pin.engine not in installed:
        raise InputError(
            f"rollout.engine: {pin.engine} is not installed where the jobs run; "
            f"install Curricle with its `{package}` extra"
        )
    if old is None and has_results(folder, model):
        echo(
            f"warning: {folder.root / _name(folder, model)} is missing or damaged, so it is not known how the "
            f"earlier results of {model.name} were made. "
            f"New ones use revision {revision}, {pin.engine} and {pin.precision}"
        )
    if pin != old:
        write_pin(folder, model, pin)
    return pin, info


def check_pins(folder: Folder, sweep: Sweep) -> None:
    """Refuses a sweep that would pass the folder's results off as another engine's, precision's or model's."""
    configs = defaultdict(list)
    for spec in sweep.specs.values():
        configs[spec.config.model].append(spec.config)
    for model, own in configs.items():
        if pin := binding_pin(folder, model):
            _one_value("rollout.engine", {config.rollout.engine for config in own}, pin.engine, model)
            _one_value("train.precision", {config.train.precision for config in own}, pin.precision, model)
            if Path(path := sweep.source.model_path(model.name)).is_dir():
                with suppress(ModelError):  # its trials fail with that, if they have work left
                    locate_model(model, path, pin)


def _one_value(key: str, values: set[str], pinned: str | None, model: ModelConfig) -> str | None:
    """Returns the value of `key` that the trials and the pin agree on, or None if all leave it at `auto`."""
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
    """Returns the revision of a local model: a hash of the files that decide what it computes."""
    return _revision(_hashes(_model_files(folder)))


def has_revision(folder: Path, revision: str) -> bool:
    """Returns whether a local model is the one that was pinned at `revision`.

    A pin of the first release also covers whichever other files were in the folder then, and does not list them.
    """
    own = _hashes(_model_files(folder))
    if _revision(own) == revision:
        return True
    others = [p for p in folder.iterdir() if p.suffix in FIRST_SUFFIXES and p.name not in own and p.is_file()]
    hashes = _hashes(sorted(others, key=lambda path: path.stat().st_mtime_ns))
    guesses = islice(_subsets(list(hashes)), MAX_GUESSES)
    return any(_revision(own | {name: hashes[name] for name in names}) == revision for names in guesses)


def _subsets(names: list[str]) -> Iterator[Sequence[str]]:
    """Yields every subset of files that are sorted by age, the likeliest first: the oldest, then nearly all or none."""
    for count in range(1, len(names) + 1):
        yield names[:count]
    for count in range(1, len(names) // 2 + 1):
        yield from combinations(names, len(names) - count)
        yield from combinations(names, count)


def _model_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if MODEL_FILES.fullmatch(path.name) and path.is_file()]


def _hashes(files: Sequence[Path]) -> dict[str, str]:
    return {path.name: _hash(path, path.stat().st_ctime_ns) for path in files}


def _revision(hashes: dict[str, str]) -> str:
    return f"sha256:{digest(hashes)}"


@lru_cache(maxsize=1024)
def _hash(path: Path, changed: int) -> str:
    """Returns a file's hash. `changed` is there so that the cache misses once the file is edited."""
    return sha256(path)
