"""Names trials by their values on the axes of the grid."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from curricle.planning.trial import Trial, format_value


def name_trials(trials: list[Trial]) -> list[Trial]:
    """Returns the trials with names that show what varies. Where two would be equal, each ends in part of its id."""
    short_models = Counter(Path(model).name for model in {trial.config["model"]["name"] for trial in trials})
    names = [_name(trial, short_models) for trial in trials]
    counts = Counter(names)
    return [
        replace(trial, name=name if counts[name] == 1 else f"{name} {trial.id[:6]}")
        for trial, name in zip(trials, names, strict=True)
    ]


def _name(trial: Trial, short_models: Counter[str]) -> str:
    words = [
        _word(key, value, short_models)
        for key, value in trial.axes.items()
        if value is not None and (key, value) != ("extend", "none")
    ]
    return " ".join(words) or trial.config["algorithm"]["name"]


def _word(key: str, value: Any, short_models: Counter[str]) -> str:
    if key == "model.name":
        return Path(value).name if short_models[Path(value).name] == 1 else value
    if key.endswith(".name") and key != "warm_start.name":
        return format_value(key, value)
    return f"{key.removesuffix('.name')}={format_value(key, value)}"
