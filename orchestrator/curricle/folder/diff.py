"""Compares a sweep with a folder: what would be reused, and what left behind."""

from collections.abc import Sequence
from typing import Any

from curricle.folder.records import Folder
from curricle.planning.stages import Stage
from curricle.planning.trial import Trial
from curricle.sweep.keys import LEAVES, lookup
from curricle_trainers.trial.identity import outside_id

ID_KEYS = [key for key in LEAVES if not outside_id(key)]
MAX_PAIRS = 200_000
"""No more pairs of old and new trials are compared, so that a huge sweep stays quick."""


def classify_trials(trials: Sequence[Trial], stages: Sequence[Stage], folder: Folder | None) -> dict[str, str]:
    """Returns the work that each trial needs, by id: `reused`, `new`, `unfinished` or `evaluation only`."""
    training = {id for stage in stages if stage.start < stage.end for id in stage.trials}
    waiting = {id for stage in stages for id in stage.trials}
    begun = folder.begun() if folder else set()

    def work(id: str) -> str:
        if id not in waiting:
            return "reused"
        if id not in begun:
            return "new"
        return "unfinished" if id in training else "evaluation only"

    return {trial.id: work(trial.id) for trial in trials}


def superseded(trials: Sequence[Trial], folder: Folder | None) -> list[dict[str, Any]]:
    """Returns the trials of the latest sweep that `trials` lacks, with how each differs from its nearest."""
    ids = {trial.id for trial in trials}
    old = [trial for trial in folder.trials() if trial.id not in ids] if folder and folder.runs() else []
    if not old:
        return []
    by_name = {trial.name: trial for trial in trials}
    candidates = [_id_settings(trial) for trial in trials[: max(1, MAX_PAIRS // len(old))]]
    found = []
    for trial in old:
        own = _id_settings(trial)
        others = [_id_settings(by_name[trial.name])] if trial.name in by_name else candidates
        differences = ([key for key in own if own[key] != other[key]] for other in others)
        changed = min(differences, key=len, default=[]) or ["a data file, a plugin's code or a behaviour version"]
        found.append({"id": trial.id, "name": trial.name, "changed": changed})
    return found


def _id_settings(trial: Trial) -> dict[str, Any]:
    """Returns the settings that enter a trial's id. `dataset.eval_path` does so by being set: nothing is held out."""
    settings = {key: lookup(trial.config, key) for key in ID_KEYS}
    return settings | {"dataset.eval_path": bool(lookup(trial.config, "dataset.eval_path"))}
