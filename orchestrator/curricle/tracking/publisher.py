"""Brings MLflow up to date with a folder: a run for the sweep, each trial and each mean, and each point once.

It may be killed at any moment. So it keeps nothing of its own, and marks a thing as published only afterwards.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from mlflow import MlflowClient

from curricle.folder.entries import TrialEntry, has_finished, trial_entries
from curricle.folder.lease import holder
from curricle.folder.records import Folder
from curricle.planning.trial import Trial, format_value
from curricle.redaction import redact
from curricle.results import provenance
from curricle.results.measures import labels, settings
from curricle.results.study import FolderStudy
from curricle.tracking import artifacts
from curricle.tracking.experiment import open_experiment
from curricle.tracking.metric_versions import common_versions, prefix, tag_of
from curricle.tracking.metrics import evaluation_metrics
from curricle.tracking.process import Progress
from curricle.tracking.runs import NAME, NOTE, PUBLISHED, MlflowRun
from curricle.tracking.views import MEAN, PAIR, VIEW, order, view_tags
from curricle_datasets.core.hashing import digest
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import Record, names_in
from curricle_trainers.storage.rollouts import steps_with_rollouts

if TYPE_CHECKING:
    from curricle.tracking.means import Means

STATUS = {"done": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "running": "RUNNING", "pending": "RUNNING"}
PARENT = ""
"""The key that stands for the sweep's own run among the trials' ids."""
OUR_NOTE = re.compile(r"Trials: (\d+ [a-z]+(, )?)*\. The report, the tables and the sweep file are under Artifacts\.")


class Publisher:
    """Copies one folder to one MLflow store. Each call sends only what the store lacks."""

    def __init__(self, folder: Folder, uri: str, progress: Progress = lambda *_: None) -> None:
        self._folder, self._client, self._progress = folder, MlflowClient(uri), progress
        self._name = folder.sweep_of(folder.latest())["document"]["name"]
        self._experiment, found = open_experiment(self._client, folder, self._name, uri)
        self._found_means = [run for run in found if MEAN in run.data.tags]
        self._runs = {
            run.data.tags.get("curricle.trial", PARENT): MlflowRun(self._client, run)
            for run in found
            if MEAN not in run.data.tags
        }
        self._sent: dict[str, set[tuple[int, str]]] = defaultdict(set)
        if PARENT not in self._runs:
            self._create(PARENT, self._name, folder.runs()[0].record, {"curricle.sweep": self._name})
        self._parent = self._runs[PARENT]
        self._views = dict(self._client.get_experiment(self._experiment).tags)
        self._averaged = ""
        """Names the state of the trials from which the means were last made."""
        for run in self._runs.values():
            run.tag({f"curricle.artifact.{name}": None for name in artifacts.lost(run.artifacts)})

    def publish(self) -> None:
        """Publishes metrics, params, tags and statuses."""
        entries = trial_entries(self._folder, True)
        stepped = self._folder.store.steps_with_metrics()
        runs = self._folder.runs()
        origins: dict[str, Record] = {}
        for run in runs:
            for event in sorted(run.read("started").values(), key=lambda event: event["time"]):
                for id in event["trials"]:  # when it first started, and the versions that last worked on it
                    origins[id] = run.record | {"time": origins.get(id, event)["time"]}
        current = [entry.trial for entry in entries if not entry.superseded]
        metric_versions = self._metric_versions(current)
        evaluated = set(names_in(self._folder.root / layout.EVALS))
        seeded = len(current) > len({_arm(trial.name, trial) for trial in current})
        self._set_views(view_tags(current, metric_versions, self._folder.id, runs[0].record["time"], seeded))
        for done, entry in enumerate(entries):
            self._progress("trials", done, len(entries))
            if entry.status.state != "pending" or entry.trial.id in self._runs:
                own = self._metric_versions([entry.trial]) if entry.superseded else metric_versions
                self._publish(entry, stepped, evaluated, own, origins.get(entry.trial.id, runs[-1].record))
        states = Counter(entry.status.state for entry in entries if not entry.superseded)
        tally = ", ".join(f"{count} {state}" for state, count in states.items())
        note = f"Trials: {tally}. The report, the tables and the sweep file are under Artifacts."
        tags = {"curricle.sweep": self._name, "curricle.superseded": "false", "curricle.progress": tally} | order(None)
        tags |= self._parent.suggest(NOTE, note, OUR_NOTE.fullmatch)
        tags |= self._parent.suggest(NAME, self._name, lambda old: old == self._parent.tags.get("curricle.sweep"))
        self._parent.tag(tags | _origin_tags(runs[-1].record))
        lease = holder(self._folder.root)
        live = lease and lease["run"] == runs[-1].number and not runs[-1].ended
        # Successive halving stops trials on purpose, so only the run's own end says whether it was cut short.
        whole = has_finished(self._folder) or set(states) == {"done"}
        if live:
            state = "running"
        elif states["failed"] and not states["done"]:
            state = "failed"
        else:
            state = "done" if whole else "stopped"
        self._parent.set_status(STATUS[state])
        self._publish_means(current, seeded)

    def publish_samples(self, interrupted: Callable[[], bool] = lambda: False) -> None:
        """Attaches rollouts to trials' runs, and completions and a figure to done ones, until `interrupted` is true."""
        store = self._folder.store
        sampled = steps_with_rollouts(store)
        trials, current = self._folder.all_trials(), {trial.id for trial in self._folder.trials()}
        study = cache(lambda: FolderStudy([self._folder]))
        for done, (id, trial) in enumerate(trials.items()):
            if not (run := self._runs.get(id)) or interrupted():
                continue
            self._progress("trials' files", done, len(trials))
            state = run.tags.get("curricle.state")
            if state == "done":
                content = digest(trial.history.final, [eval_set.key for eval_set in trial.eval_sets])
                _attach(run, "samples", content, partial(artifacts.write_samples, store, trial))
                if id in current and any(eval_set.kind == "levels" for eval_set in trial.eval_sets):
                    _attach(run, "figure", digest(content, trial.name), partial(artifacts.write_figure, study, trial))
            stored = list(trial.history.stored_steps(sampled))
            if steps := artifacts.rollout_steps(trial, stored, running=state in ("pending", "running")):
                content = digest(trial.history.final, steps)
                _attach(run, "rollouts", content, partial(artifacts.write_rollouts, store, trial, steps))
            files = [file for name, file in artifacts.TRIAL_TABLES.items() if f"curricle.artifact.{name}" in run.tags]
            run.tag(artifacts.tables_tag(files))

    def publish_report(self) -> None:
        """Attaches the report and the tables to the sweep's own run."""
        folder = self._folder
        states = [run.tags.get(PUBLISHED) for _, run in sorted(self._runs.items())]
        sweep = folder.latest().record["sweep"]
        stored = [len(names_in(folder.root / name)) for name in (layout.EVALS, layout.STEPS)]
        content = digest(sweep, states, stored, provenance.facts(folder))
        self._progress("the report", 0, 1)
        _attach(self._parent, "tables", content, partial(artifacts.write_tables, folder))
        _attach(self._parent, "report", content, partial(artifacts.write_report, folder))

    def _set_views(self, views: dict[str, str]) -> None:
        for key in [key for key in self._views if key.startswith(VIEW + PAIR) and key not in views]:
            self._client.delete_experiment_tag(self._experiment, key)
            del self._views[key]
        for key, view in views.items():
            if self._views.get(key) != view:
                self._client.set_experiment_tag(self._experiment, key, view)
                self._views[key] = view

    def _publish_means(self, current: list[Trial], seeded: bool) -> None:
        runs = {trial.id: self._runs[trial.id] for trial in current if trial.id in self._runs}
        state = digest({id: run.tags["curricle.state"] == "running" or run.tags[PUBLISHED] for id, run in runs.items()})
        if state != self._averaged and (seeded or self._found_means):
            self._means.publish(runs, seeded, partial(self._progress, "means over seeds"))
        self._averaged = state

    @cached_property
    def _means(self) -> "Means":
        from curricle.tracking.means import Means  # SciPy is slow to import, and a sweep of one seed needs no means

        return Means(self._client, self._folder, self._experiment, self._found_means)

    def _metric_versions(self, trials: list[Trial]) -> dict[str, int]:
        return common_versions((trial, run.tags if (run := self._runs.get(trial.id)) else {}) for trial in trials)

    def _publish(
        self,
        entry: TrialEntry,
        stepped: dict[str, list[int]],
        evaluated: set[str],
        metric_versions: dict[str, int],
        origin: Record,
    ) -> None:
        trial, status, store = entry.trial, entry.status, self._folder.store
        parent = {"mlflow.parentRunId": self._parent.id}
        identity = {"curricle.trial": trial.id} | parent
        run = self._runs.get(trial.id) or self._create(trial.id, trial.name, origin, identity)
        marks = {tag_of(own): f"{own.key} {metric_versions[tag_of(own)]}" for own in trial.eval_sets}
        # A trial that passes through a done one's states may evaluate more of them.
        paths = (
            store.evaluation_path(trial.history.state(i), s.key) for i in trial.eval_steps for s in trial.eval_sets
        )
        stored = sum(path.name in evaluated for path in paths)
        progress = {"curricle.progress": f"{status.state} {status.step}/{trial.steps}"} | order(trial.name)
        content = digest(
            trial.to_json(), status.state, status.warnings, entry.superseded, self._parent.id, marks, stored, progress
        )
        if status.state == "done" and run.tags.get(PUBLISHED) == content:
            return
        run.tag({PUBLISHED: None} if run.tags.get("curricle.state") != status.state else {})
        run.describe(_params(trial))
        run.tag(marks)
        self._send_points(run, trial, stepped, metric_versions)
        run.set_status(STATUS["stopped" if entry.superseded and status.state == "pending" else status.state])
        name = run.suggest(NAME, trial.name[:250], lambda old: _arm(old, trial) == run.tags.get("curricle.arm"))
        tags = {
            "curricle.arm": _arm(trial.name, trial),
            "curricle.label": trial.config["label"],
            "curricle.steps": str(trial.steps),
            "curricle.state": status.state,
            "curricle.error": status.error,
            "curricle.warnings": "\n".join(status.warnings),
            "curricle.superseded": "true" if entry.superseded else "false",
        }
        run.tag(parent | name | tags | progress | _origin_tags(origin) | {PUBLISHED: content})

    def _send_points(
        self, run: MlflowRun, trial: Trial, stepped: dict[str, list[int]], metric_versions: dict[str, int]
    ) -> None:
        store, sent = self._folder.store, self._sent[trial.id]
        for step in trial.history.stored_steps(stepped):
            if (step, "train") not in sent and (record := store.step(trial.history.state(step))):
                sent.add((step, "train"))
                run.add(step, record["time"], ((f"train/{name}", value) for name, value in record["metrics"].items()))
        for step in trial.eval_steps:
            for own in trial.eval_sets:
                first = prefix(own, metric_versions[tag_of(own)])
                point = step, f"{first} {own.key}"
                if point not in sent and (summary := store.evaluation(trial.history.state(step), own.key)):
                    sent.add(point)
                    metrics = evaluation_metrics(trial, own, summary)
                    run.add(step, summary["time"], ((f"{first}/{name}", value) for name, value in metrics))
        run.flush()

    def _create(self, id: str, name: str, origin: Record, tags: dict[str, str]) -> MlflowRun:
        tags = tags | {"curricle.folder": self._folder.id}
        created = self._client.create_run(self._experiment, int(origin["time"] * 1000), tags, redact(name)[:250])
        self._runs[id] = MlflowRun(self._client, created)
        return self._runs[id]


def _arm(name: str, trial: Trial) -> str:
    return re.sub(r"(^| )seed=\d+", "", name).strip() or trial.config["algorithm"]["name"]


def _attach(run: MlflowRun, name: str, content: str, write: Callable[[Path], None]) -> None:
    """Uploads what `write` makes, unless it is there. A failure is left in a tag, and tried again next time."""
    if run.tags.get(f"curricle.artifact.{name}") == content:
        return
    try:
        with TemporaryDirectory() as scratch:
            write(Path(scratch))
            run.upload(Path(scratch))
    except Exception as error:  # the metrics matter more than any of these
        run.tag({f"curricle.error.{name}": f"{type(error).__name__}: {error}"})
        return
    run.tag({f"curricle.error.{name}": None, f"curricle.artifact.{name}": content})


def _params(trial: Trial) -> dict[str, str]:
    """Returns the settings in the trial's id, and its axes under their names in tables."""
    values = settings(trial) | ({} if trial.config["extend"] else {"extend": "none"})
    values |= {name: value for name, value in labels(trial).items() if "." not in name or name not in values}
    return {key: format_value(key, value) for key, value in values.items() if value is not None and key != "label"}


def _origin_tags(record: Record) -> dict[str, str | None]:
    versions = {f"version.{package}": version for package, version in record["versions"].items()}
    return versions | {"mlflow.source.git.commit": record.get("git_commit")}
