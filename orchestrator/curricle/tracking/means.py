"""A run for each setting, which holds the means over its seeds as `export` computes them.

MLflow's own grouping averages the last values of whichever runs its page has loaded, so the views never use it.
Points cannot be changed, so when a mean does change, its run is deleted and another takes its place.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from mlflow import MlflowClient

from curricle.folder.records import Folder
from curricle.results.study import FolderStudy
from curricle.tracking.runs import NAME, PUBLISHED, MlflowRun
from curricle.tracking.views import FINAL, MEAN, order
from curricle_dashboards.analysis.arms import Arm, arms_of
from curricle_dashboards.analysis.scores import tidy
from curricle_dashboards.analysis.series import Series
from curricle_dashboards.figures.palette import style
from curricle_dashboards.tables.summaries import by_step
from curricle_datasets.core.hashing import digest

OURS = ("curricle.", "mlflow.runColor", NAME)
"""How the names of the tags that are not a user's begin."""
Record = tuple[int, list[tuple[str, float]]]
"""A step, and the names and values of some metrics at it."""


class Means:
    """The runs of one folder's settings. A setting has none while one of its seeds is running."""

    def __init__(self, client: MlflowClient, folder: Folder, experiment: str, found: Sequence[Any]) -> None:
        """`found` has the folder's runs of means, with the deleted ones."""
        self._client, self._folder, self._experiment = client, folder, experiment
        self._latest = {run.data.tags[MEAN]: run for run in sorted(found, key=_edition)}
        self._shown = {run.info.run_id for run in found if run.info.lifecycle_stage == "active"}

    def publish(self, trials: Mapping[str, MlflowRun], seeded: bool, progress: Callable[[int, int], None]) -> None:
        """Makes the runs agree with the folder, given the run of each trial that has one. One seed needs none."""
        study = FolderStudy([self._folder])
        wanted = {}
        for arm in arms_of(study) if seeded else ():
            runs = [trials[trial.id] for trial in arm.trials if trial.id in trials]
            if runs and all(run.tags.get("curricle.state") != "running" for run in runs):
                content = digest([trial.id for trial in arm.trials], [run.tags[PUBLISHED] for run in runs])
                wanted[min(arm.trials, key=lambda trial: trial.labels["seed"]).id] = arm, runs[0], content
        kept = {
            key: run
            for key, run in self._latest.items()
            if key in wanted and run.data.tags["curricle.content"] == wanted[key][2]
        }
        for id in self._shown - {run.info.run_id for run in kept.values()}:
            self._client.delete_run(id)
            self._shown.remove(id)
        series = cache(lambda: Series(study))
        for done, (key, (arm, first, content)) in enumerate(wanted.items()):
            progress(done, len(wanted))
            name = first.tags["curricle.arm"]
            found = kept.get(key) or self._create(key, name, content)
            if found.info.run_id not in self._shown or PUBLISHED not in found.data.tags:
                self._fill(MlflowRun(self._client, found), series(), arm, name, content, first.params)
                self._latest[key] = self._client.get_run(found.info.run_id)
                self._shown.add(found.info.run_id)

    def _create(self, key: str, name: str, content: str) -> Any:
        tags = {MEAN: key, "curricle.folder": self._folder.id, "curricle.content": content, "curricle.edition": "1"}
        title = f"{name[:240]} (mean)"
        if key in self._latest:
            old = self._client.get_run(self._latest[key].info.run_id)
            tags |= {tag: value for tag, value in old.data.tags.items() if not tag.startswith(OURS)}
            tags["curricle.edition"] = str(_edition(old) + 1)
            title = title if old.info.run_name.endswith(" (mean)") else old.info.run_name
        return self._client.create_run(self._experiment, int(self._folder.latest().record["time"] * 1000), tags, title)

    def _fill(
        self, run: MlflowRun, series: Series, arm: Arm, name: str, content: str, params: Mapping[str, str]
    ) -> None:
        study, first = series.study, arm.first
        run.describe({key: value for key, value in params.items() if key != "seed"})
        for step, metrics in (*_training(series, arm), *_evaluations(series, arm)):
            run.add(step, run.began, metrics)
        run.flush()
        missing = series.scorer(study.headline_for("accuracy")).missing([arm])
        done = sum(trial.state == "done" for trial in arm.trials)
        run.set_status("FINISHED" if done else "KILLED")
        curricula = study.values["curriculum"]
        colour = style("curriculum", first.labels["curriculum"], curricula)[0] if curricula[1:] else None
        tags = {
            "curricle.seeds": f"{done} of {len(arm.trials)}",
            "curricle.missing": missing,
            "mlflow.runColor": colour,
        }
        run.tag(tags | order(name) | {PUBLISHED: content})


def _edition(run: Any) -> int:
    return int(run.data.tags["curricle.edition"])


def _training(series: Series, arm: Arm) -> Iterator[Record]:
    for step, values in by_step(series.study, [arm]).items():
        yield step, [(f"train/{name}", fmean(own)) for name, own in values.items() if "/" not in name]


def _evaluations(series: Series, arm: Arm) -> Iterator[Record]:
    """Yields the evaluations under the names that trials use, and the final ones again under `FINAL`."""
    sets = {*arm.first.benchmarks, *series.study.averages}
    for measure, step, points, _ in series.over_steps(arm):
        measure = measure.replace("@", "_at_")
        named = {
            f"{part}/{measure}" if part in sets else f"{measure}/{re.sub(r'^d(?=.$)', 'd0', part)}": tidy(point.mean)
            for part, point in points.items()
        }
        yield step, [(f"eval/{name}", value) for name, value in named.items()]
        if step == arm.first.steps and measure in ("accuracy", series.study.headline_for("accuracy")):
            yield step, [(f"{FINAL}/{name}", value) for name, value in named.items() if not re.search(r"/d\d+$", name)]
