"""How a trial's results are labelled and averaged, in tables and MLflow alike. It needs no Arrow."""

from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

from curricle.planning.trial import EvalSet, Trial, format_value
from curricle.sweep.keys import OUTSIDE_ID, flatten
from curricle_trainers.storage.files import Record
from curricle_trainers.storage.store import Store

MEASURES = ("accuracy", "response_length", "format_rate", "truncated_rate")
FIXED = {
    "model.name": "model",
    "dataset.name": "dataset",
    "curriculum.name": "curriculum",
    "algorithm.name": "algorithm",
    "capo.switch": "capo_switch",
    "seed": "seed",
}


def column(key: str) -> str:
    return FIXED.get(key, key.removesuffix(".name"))


def scalar(key: str, value: Any) -> Any:
    return format_value(key, value) if isinstance(value, list | dict) else value


def labels(trial: Trial) -> dict[str, Any]:
    """The columns that say which trial a row is of."""
    config, algorithm = trial.config, trial.config["algorithm"]["name"]
    fixed = {
        "trial": trial.id,
        "model": config["model"]["name"],
        "dataset": config["dataset"]["name"],
        "curriculum": None if algorithm == "zero_shot" else config["curriculum"]["name"],
        "algorithm": algorithm,
        "capo_switch": trial.switch,
        "seed": config["seed"],
    }
    others = {column(key): scalar(key, value) for key, value in trial.axes.items() if key not in FIXED}
    return fixed | others | ({"label": config["label"]} if config["label"] else {})


def settings(trial: Trial) -> dict[str, Any]:
    """Those that determine its weights, by dotted key."""
    return {key: value for key, value in flatten(trial.config, "config").items() if not OUTSIDE_ID.match(key)}


def result_sets(trial: Trial) -> list[EvalSet]:
    """A validation set guides choices, so it is never a result."""
    return [eval_set for eval_set in trial.eval_sets if eval_set.kind in ("levels", "benchmark")]


def evaluations(
    store: Store, trial: Trial, steps: Iterable[int] | None = None
) -> Iterator[tuple[int, EvalSet, Record]]:
    """The trial's stored results, in order of step."""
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
    """`in_dist`, `ood` and `gap`, or those of them that the levels allow."""
    means = {}
    for name in ("in_dist", "ood"):
        if values := [row[measure] for row in summary["levels"] if split(trial, eval_set, row["difficulty"]) == name]:
            means[name] = fmean(values)
    return means | ({"gap": means["in_dist"] - means["ood"]} if len(means) == 2 else {})


def overall(summary: Record, measure: str) -> float:
    """The mean over problems, which is how a benchmark is scored."""
    return fmean([row[measure] for row in summary["levels"]], [row["n"] for row in summary["levels"]])
