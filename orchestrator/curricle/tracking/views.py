"""Saved views for MLflow's UI, which by itself shows one folded row with no params or metrics."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from curricle.planning.trial import Trial
from curricle.results.measures import FIXED, labels
from curricle.tracking.metric_versions import prefix, tag_of
from curricle.tracking.names import legal
from curricle_trainers.storage.measures import HELD_OUT_LOSS

VIEW = "mlflow.sharedViewState."
"""Begins the name of an experiment's tag that holds a view. The UI opens one at `?viewStateShareKey=` and the rest."""
PAIR = "curricula-"
"""Begins the key of a view of two curricula."""
MEAN = "curricle.mean"
"""The tag that only the runs of means over seeds have."""
FINAL = "final"
"""Begins a mean's metrics at the last step. A setting whose seeds all ended early has none."""
NAME = "attributes.`Run Name`"
CREATED = "runDateAndNestInfo"
"""A column that cannot be hidden. Narrowed, it shows only the icon of a run's status."""
MAX_COLUMNS = 8
"""The most axes, and the most benchmarks, that a view shows. A view has to fit in a tag."""
MAX_CURRICULA = 7
"""With more, pairs of them would crowd the menu of views."""


def order(name: str | None) -> dict[str, str]:
    """Returns the tag by which views sort a run with this name. The sweep's own, with None, comes first."""
    return {"curricle.order": "0" if name is None else f"1 {name}"}


def view_tags(
    trials: Sequence[Trial], metric_versions: Mapping[str, int], folder: str, created: float, means: bool
) -> dict[str, str]:
    """Returns the experiment's tags that hold the views. Without `means`, a setting's one trial stands for it."""
    axes = [f"params.`{legal(FIXED.get(key, key))}`" for key in trials[0].axes if key != "label"][:MAX_COLUMNS]
    scores = _scores(trials, metric_versions)
    ours = f"tags.`curricle.folder` = '{folder}'"
    table = _view(
        f"{ours} AND tags.`curricle.superseded` = 'false'",
        {"tags.`curricle.progress`": 140} | _widths(scores),
        {"tags.`curricle.error`": 260} | dict.fromkeys(axes, 140),
        scores,
        trials,
    )
    curves = table | {"searchFilter": f"{table['searchFilter']} AND tags.`curricle.trial` LIKE '%'"}
    if means:
        names = [name.partition("/")[2] for name in scores]
        curves = _view(
            f"{ours} AND tags.`{MEAN}` LIKE '%' AND tags.`curricle.published` LIKE '%'",
            {"tags.`curricle.seeds`": 120} | _widths([f"{FINAL}/{name}" for name in names]),
            {"tags.`curricle.missing`": 160} | {axis: 140 for axis in axes if axis != "params.`seed`"},
            [f"eval/{name}" for name in names],
            trials,
        )
    views = {"trials": ("Trials", table), "curves": ("Means over seeds", curves)}
    curricula = list(dict.fromkeys(filter(None, (labels(trial)["curriculum"] for trial in trials))))
    if 2 < len(curricula) <= MAX_CURRICULA and all(re.fullmatch(r"[\w.@-]+", name) for name in curricula):
        for pair in combinations(curricula, 2):
            # MLflow's filters have neither OR nor IN.
            others = "".join(f" AND params.curriculum != '{name}'" for name in curricula if name not in pair)
            narrowed = curves | {"searchFilter": curves["searchFilter"] + others}
            views[legal(PAIR + "-".join(pair))] = " vs ".join(pair), narrowed
    # The menu lists the newest first.
    return {
        VIEW + key: json.dumps({"name": name, "createdAt": int(created * 1000) - place, "state": json.dumps(state)})
        for place, (key, (name, state)) in enumerate(views.items())
    }


def _scores(trials: Sequence[Trial], metric_versions: Mapping[str, int]) -> list[str]:
    """Returns the names of the metrics that say how well a trial did."""
    sets = {
        (own.kind, own.name, "accuracy" if own.graded else HELD_OUT_LOSS): prefix(own, metric_versions[tag_of(own)])
        for trial in trials
        for own in trial.eval_sets
    }
    levels = dict.fromkeys(f"{first}/{measure}" for (kind, _, measure), first in sets.items() if kind == "levels")
    benchmarks = [f"{first}/{name}/{measure}" for (kind, name, measure), first in sets.items() if kind == "benchmark"]
    splits = [f"{first}/{split}" for first in levels for split in ("in_dist", "ood")]
    return [*splits, *map(legal, benchmarks[:MAX_COLUMNS])]


def _widths(metrics: Sequence[str]) -> dict[str, int]:
    return {f"metrics.`{name}`": 30 + 7 * len(name) for name in metrics}


def _view(
    query: str, first: Mapping[str, int], rest: Mapping[str, int], drawn: Sequence[str], trials: Sequence[Trial]
) -> dict[str, Any]:
    """Returns a view's state. `first` and `rest` have the width of each column, and `drawn` the charts' metrics."""
    columns = {**first, **rest}
    longest = max(len(trial.name) for trial in trials)
    widths = {NAME: min(max(220, 70 + 6 * longest), 380), CREATED: 45} | columns
    charts = [*drawn[:4], "train/loss", "train/reward", "train/entropy", "train/difficulty"]
    return {
        "searchFilter": query,
        "selectedColumns": list(columns),
        "columnOrder": list(widths),
        "columnWidths": widths,
        "orderByKey": "tags.`curricle.order`",  # any order but by time also unfolds the parent run
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [{"uuid": "main", "name": "Results", "display": True, "isReordered": True}],
        "compareRunCharts": list(map(_chart, charts)),
        "isAccordionReordered": True,
    }


def _chart(metric: str) -> dict[str, Any]:
    name = metric.partition("/")[2].removeprefix("accuracy/")
    axes = {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
    return {"uuid": metric, "type": "LINE", "metricKey": metric, "metricSectionId": "main", "displayName": name} | axes
