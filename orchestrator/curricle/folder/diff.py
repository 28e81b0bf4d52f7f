"""Compares a sweep with a folder: what would be reused, and what left behind."""

from collections.abc import Sequence
from typing import Any

from curricle.folder.records import Folder
from curricle.planning.stages import Stage
from curricle.planning.trial import Trial
from curricle.sweep.keys import LEAVES, OUTSIDE_ID, lookup

PAIRS = 200_000
"""No more pairs of old and new trials are compared, so that a huge sweep stays quick."""


def classify_trials(trials: Sequence[Trial], stages: Sequence[Stage], folder: Folder | None) -> dict[str, str]:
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
    """The trials of the folder's latest sweep that `trials` lacks, each with what sets it apart from the nearest."""
    ids = {trial.id for trial in trials}
    old = [trial for trial in folder.trials() if trial.id not in ids] if folder and folder.runs() else []
    keys = [key for key in LEAVES if not OUTSIDE_ID.match(key)]
    by_name = {trial.name: trial for trial in trials}
    candidates = [[lookup(t.config, key) for key in keys] for t in trials[: max(1, PAIRS // len(old))]] if old else []
    found = []
    for trial in old:
        own = [lookup(trial.config, key) for key in keys]
        namesake = [[lookup(by_name[trial.name].config, key) for key in keys]] if trial.name in by_name else []
        differences = (
            [k for k, a, b in zip(keys, own, other, strict=True) if a != b] for other in namesake or candidates
        )
        changed = min(differences, key=len, default=[]) or ["a data file, a plugin's code or a behaviour version"]
        found.append({"id": trial.id, "name": trial.name, "changed": changed})
    return found
