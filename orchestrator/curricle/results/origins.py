"""How and from what a folder's trials were made, beyond what their settings say."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from curricle.folder.entries import TrialEntry
from curricle.folder.pins import read_pin
from curricle.folder.records import Folder, Run
from curricle.planning.trial import Trial
from curricle.results.measures import evaluations
from curricle_datasets.catalog import grader_of
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.plugins import code_version
from curricle_datasets.dataset import TASKS
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import path_entries
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import OBJECTIVES
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.settings import ModelConfig
from curricle_trainers.storage.files import read_bytes

PINNED = {"model.revision": "revision", "rollout.engine": "engine", "train.precision": "precision"}
"""The field of a pin that settles each setting."""

Pins = dict[str, str | None]


@dataclass(frozen=True)
class Origin:
    """Where one trial comes from."""

    name: str
    """Its folder's name, told apart from the others'. A superseded trial's has its last run too."""
    pins: Pins
    """The values of `PINNED` that it ran with, or None for one that is unknown."""
    data: str | None
    """Names the bytes of its data file, if it has one."""
    code: str | None
    """Names the code of its sweep's plugins, if it uses any."""
    reward: int | None
    """The version of the built-in grader that rewards it in RL. Regrading leaves that as it was."""


def origins(entries: Sequence[TrialEntry]) -> list[Origin]:
    """Returns each trial's origin. One that has not run yet is taken to be made like the others of its model."""
    folders = list(dict.fromkeys(entry.folder for entry in entries))
    readers = {folder: _Reader(folder, name) for folder, name in zip(folders, _names(folders), strict=True)}
    found = [readers[entry.folder].origin(entry) for entry in entries]
    models = [digest(entry.trial.config["model"]) for entry in entries]
    usual: dict[str, Pins] = {}
    for model, origin in zip(models, found, strict=True):
        if all(origin.pins.values()):
            usual.setdefault(model, origin.pins)
    for place, (entry, model, origin) in enumerate(zip(entries, models, found, strict=True)):
        unknown = model in usual and not all(origin.pins.values())
        if unknown and not any(evaluations(entry.folder.store, entry.trial)):
            asked = {key: value for key, value in origin.pins.items() if value and key != "model.revision"}
            found[place] = replace(origin, pins=usual[model] | asked)
    return found


def _names(folders: Sequence[Folder]) -> list[str]:
    """Returns each folder's last name, or as much of its path as tells them apart."""
    paths = [PurePosixPath(os.path.normpath(str(folder.root))).parts for folder in folders]
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    return [str(PurePosixPath(*parts[-depth:])) for parts in paths]


class _Reader:
    """Reads a folder's pins and plugins, each once."""

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self._name = folder, name
        self._pins: dict[ModelConfig, Pins] = {}
        self._code: dict[str, str] = {}

    @cached_property
    def _last_runs(self) -> dict[str, Run]:
        found: dict[str, Run] = {}
        for run in self._folder.runs():
            with suppress(InputError):
                found |= {trial.id: run for trial in self._folder.trials_of(run)}
        return found

    @cached_property
    def _latest(self) -> Run:
        return self._folder.latest()

    def origin(self, entry: TrialEntry) -> Origin:
        """Returns the origin of one of the folder's trials."""
        trial = entry.trial
        run = self._last_runs[trial.id] if entry.superseded else self._latest
        sweep = self._folder.sweep_of(run)
        # The copy of a file lies in inputs/<hash of its bytes>/.
        copies = filter(None, map(sweep["files"].get, path_entries(trial.config["dataset"]["path"])))
        plugins = [path for path in sweep["files"].values() if path.endswith(".py")] if _uses_plugin(trial) else []
        return Origin(
            name=f"{self._name} run {run.number}" if entry.superseded else self._name,
            pins=self._pinned(trial),
            data=" ".join(PurePosixPath(copy).parts[1] for copy in copies) or None,
            code=digest(sorted(map(self._code_of, plugins))) if plugins else None,
            reward=_reward_version(trial),
        )

    def _pinned(self, trial: Trial) -> Pins:
        model = ModelConfig(**trial.config["model"])
        if model not in self._pins:
            pin = read_pin(self._folder, model)
            self._pins[model] = {key: getattr(pin, field) for key, field in PINNED.items()} if pin else {}
        return self._pins[model] or {key: None if trial.value(key) == "auto" else trial.value(key) for key in PINNED}

    def _code_of(self, path: str) -> str:
        if path not in self._code:
            try:
                self._code[path] = code_version(read_bytes(self._folder.root / path))
            except (OSError, SyntaxError, ValueError):
                self._code[path] = path
        return self._code[path]


def _reward_version(trial: Trial) -> int | None:
    dataset = trial.config["dataset"]
    if not _is_rewarded(trial.config["algorithm"]["name"]):
        return None
    try:
        grader = dataset["grader"] or grader_of(dataset["name"])
    except InputError:
        # Only a file's rows or a plugin tell its grader. Its evaluations' keys have the version until it is regraded.
        trained = {name: trial.training_versions.get(name, 1) for name in trial.evaluation_versions}
        return min((own for name, own in trained.items() if own != trial.evaluation_versions[name]), default=None)
    return trial.training_versions.get(f"{GRADERS.kind} {grader}", 1)


def _is_rewarded(algorithm: str) -> bool:
    if algorithm not in ALGORITHMS.versions:  # a plugin's estimator, which is not loaded to read a folder
        return True
    objective = ALGORITHMS[algorithm].objective
    return objective is not None and OBJECTIVES[objective].needs_rollouts


def _uses_plugin(trial: Trial) -> bool:
    config = trial.config
    datasets = [config["dataset"], *config["dataset"]["sources"]]
    versions = (
        *((TASKS.versions, own.get("task") or ("file" if own["path"] else own["name"])) for own in datasets),
        *((GRADERS.versions, name) for own in datasets for name in (own["grader"], *own["rewards"])),
        (ALGORITHMS.versions, config["algorithm"]["name"]),
        (CURRICULA.versions, config["curriculum"]["name"]),
        (CURRICULA.versions, config["warm_start"]["curriculum"]["name"]),
    )
    # Only what is built in has a number for its version.
    return any(name and not isinstance(known.get(name), int) for known, name in versions)
