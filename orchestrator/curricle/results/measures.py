"""How a trial's results are labelled and averaged, in tables and MLflow alike. It needs no Arrow."""

from collections.abc import Iterable, Iterator
from math import fsum
from statistics import fmean
from typing import Any

from curricle.planning.trial import EvalSet, Trial, format_value
from curricle.sweep.keys import flatten
from curricle_dashboards.analysis.splits import split_weights
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.measures import problem_count
from curricle_trainers.storage.store import Store
from curricle_trainers.trial.identity import outside_id

FIXED = {
    "model.name": "model",
    "dataset.name": "dataset",
    "curriculum.name": "curriculum",
    "algorithm.name": "algorithm",
    "capo.switch": "capo_switch",
    "seed": "seed",
}
"""The settings that every table has a column for, and the names of those columns."""


def column(key: str) -> str:
    """Returns the name of a dotted setting's column in tables."""
    return FIXED.get(key, key.removesuffix(".name"))


def scalar(key: str, value: Any) -> Any:
    """Returns a setting's value as one cell: a list or a mapping becomes text."""
    return format_value(key, value) if isinstance(value, list | dict) else value


def labels(trial: Trial) -> dict[str, Any]:
    """Returns the columns that say which trial a row is of."""
    config = trial.config
    fixed = {
        "trial": trial.id,
        "model": config["model"]["name"],
        "dataset": config["dataset"]["name"],
        "curriculum": config["curriculum"]["name"] if trial.steps else None,
        "algorithm": config["algorithm"]["name"],
        "capo_switch": trial.switch,
        "seed": config["seed"],
    }
    others = {column(key): scalar(key, value) for key, value in trial.axes.items() if key not in FIXED}
    return fixed | others | ({"label": config["label"]} if config["label"] else {})


def settings(trial: Trial) -> dict[str, Any]:
    """Returns the settings that determine a trial's weights, by dotted key."""
    return {key: value for key, value in flatten(trial.config, "config").items() if not outside_id(key)}


def result_sets(trial: Trial) -> list[EvalSet]:
    """Returns a trial's evaluation sets, less the validation set, which guides choices and is never a result."""
    return [eval_set for eval_set in trial.eval_sets if eval_set.kind in ("levels", "benchmark")]


def evaluations(
    store: Store, trial: Trial, steps: Iterable[int] | None = None
) -> Iterator[tuple[int, EvalSet, Record]]:
    """Yields the step, set and summary of each of a trial's stored results, in order of step."""
    for step in trial.eval_steps if steps is None else steps:
        for eval_set in result_sets(trial) if step <= trial.steps else ():
            if summary := store.evaluation(trial.history.state(step), eval_set.key):
                yield step, eval_set, summary


def trained_levels(trial: Trial) -> tuple[int, ...]:
    """Returns the levels that any stage of a trial trained on. Older records leave out those of its warm start."""
    return tuple(sorted({*trial.train_levels, *(trial.config["warm_start"]["train_levels"] or ())}))


def split(trial: Trial, eval_set: EvalSet, difficulty: int) -> str:
    """Returns `in_dist` for a level that some stage trained on, and otherwise `ood`."""
    return "in_dist" if eval_set.kind != "benchmark" and difficulty in trained_levels(trial) else "ood"


def split_means(trial: Trial, eval_set: EvalSet, summary: Record, measure: str) -> dict[str, float]:
    """Returns a measure's `in_dist`, `ood` and `gap`, or those of them that the levels which have it allow."""
    values = {row["difficulty"]: row[measure] for row in summary["levels"] if measure in row}
    inside = [level for level in values if split(trial, eval_set, level) == "in_dist"]
    splits = split_weights(inside, [level for level in values if level not in inside])
    return {name: fsum(weight * values[level] for level, weight in own.items()) for name, own in splits.items()}


def overall(summary: Record, measure: str) -> float:
    """Returns a measure's mean over the problems that have it, which is how a benchmark is scored."""
    levels = [row for row in summary["levels"] if measure in row]
    return fmean([row[measure] for row in levels], [problem_count(row, measure) for row in levels])


def latest_accuracy(store: Store, trial: Trial, reached: int) -> dict[str, float]:
    """Returns `in_dist`, `ood` and each benchmark's accuracy at a trial's last evaluation up to step `reached`."""
    found: dict[str, float] = {}
    for step in (step for step in reversed(trial.eval_steps) if step <= reached):
        for _, eval_set, summary in evaluations(store, trial, [step]):
            if eval_set.kind == "levels":
                found |= split_means(trial, eval_set, summary, "accuracy")
            elif any("accuracy" in row for row in summary["levels"]):
                found[eval_set.name] = overall(summary, "accuracy")
        if found:
            break
    return {name: value for name, value in found.items() if name != "gap"}
