"""Saved views for MLflow's UI, which by itself shows one folded row with no params or metrics."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from curricle.planning.trial import Trial
from curricle.results.measures import FIXED
from curricle.tracking.metric_versions import prefix, tag_of
from curricle.tracking.runs import legal
from curricle_trainers.storage.measures import HELD_OUT_LOSS

NAME = "attributes.`Run Name`"
MAX_COLUMNS = 8
"""The most axes, and the most benchmarks, that a view shows. A view has to fit in a tag."""


def view_tags(
    trials: Sequence[Trial], metric_versions: Mapping[str, int], folder: str, created: float
) -> dict[str, str]:
    """Returns the experiment's tags that hold the views. The UI opens one at `?viewStateShareKey=trials`."""
    axes = [legal(FIXED.get(key, key)) for key in trials[0].axes if key != "label"][:MAX_COLUMNS]
    sets = {
        (own.kind, own.name, "accuracy" if own.graded else HELD_OUT_LOSS): prefix(own, metric_versions[tag_of(own)])
        for trial in trials
        for own in trial.eval_sets
    }
    levels = dict.fromkeys(f"{first}/{measure}" for (kind, _, measure), first in sets.items() if kind == "levels")
    scores = [f"{first}/{split}" for first in levels for split in ("in_dist", "ood")]
    benchmarks = [f"{first}/{name}/{measure}" for (kind, name, measure), first in sets.items() if kind == "benchmark"]
    scores += map(legal, benchmarks[:MAX_COLUMNS])
    current = f"tags.`curricle.folder` = '{folder}' AND tags.`curricle.superseded` = 'false'"
    widths = {f"params.`{axis}`": 140 for axis in axes} | {f"metrics.`{name}`": 190 for name in scores}
    table = {
        "searchFilter": current,
        "selectedColumns": list(widths),
        "columnOrder": [NAME, *widths],
        "columnWidths": {NAME: 340} | widths,
        "orderByKey": "tags.`mlflow.runName`",  # any order but by time also unfolds the parent run
        "orderByAsc": True,
    }
    drawn = [*scores[:4], "train/loss", "train/reward", "train/entropy", "train/difficulty"]
    curves = table | {
        "searchFilter": f"{current} AND tags.`curricle.trial` LIKE '%'",
        "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": "curricle.arm"}]},
        "compareRunSections": [{"uuid": "main", "name": "Means over seeds", "display": True, "isReordered": True}],
        "compareRunCharts": [_chart(name) for name in drawn],
        "isAccordionReordered": True,
    }
    views = {"trials": ("Trials", table), "curves": ("Means over seeds", curves)}
    return {
        f"mlflow.sharedViewState.{key}": json.dumps(
            {"name": name, "createdAt": int(created * 1000), "state": json.dumps(state)}
        )
        for key, (name, state) in views.items()
    }


def _chart(metric: str) -> dict[str, Any]:
    name = metric.partition("/")[2].removeprefix("accuracy/")
    axes = {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
    return {"uuid": metric, "type": "LINE", "metricKey": metric, "metricSectionId": "main", "displayName": name} | axes
