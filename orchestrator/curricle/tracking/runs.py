"""One MLflow run, changed only where it differs from what is wanted. So any call may be repeated."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from curricle.redaction import redact
from curricle.tracking.names import legal

METRIC_BATCH = 1000
PARAM_BATCH = 100
MAX_TAG_CHARACTERS = 2000
PUBLISHED = "curricle.published"
"""The tag that is set last, and names all that a run was made from."""
NAME, NOTE = "mlflow.runName", "mlflow.note.content"
"""The tags that MLflow's UI lets a user edit, as a run's name and its Description."""


class MlflowRun:
    """A run in the store, with what is known to be there already."""

    def __init__(self, client: MlflowClient, run: Any) -> None:
        self._client, self._status = client, run.info.status
        self.id: str = run.info.run_id
        self.artifacts: str = run.info.artifact_uri
        self.tags: dict[str, str] = dict(run.data.tags)
        self.params: dict[str, str] = dict(run.data.params)
        self.began: float = run.info.start_time / 1000
        self._inherited, self._last = set(run.data.metrics), 0
        self._steps: dict[str, set[int]] = {}
        self._waiting: list[Metric] = []
        if run.info.lifecycle_stage == "deleted":
            client.restore_run(self.id)

    def suggest(self, key: str, value: str, is_ours: Callable[[str], object]) -> dict[str, str]:
        """Returns the tag to set for a field that users can edit, or nothing if one has."""
        if self.tags.get(key) == value:
            return {}
        if key not in self.tags or is_ours(self.tags[key]):  # a user may have edited it since it was read
            self.tags = dict(self._client.get_run(self.id).data.tags)
        return {key: value} if key not in self.tags or is_ours(self.tags[key]) else {}

    def tag(self, tags: Mapping[str, str | None]) -> None:
        """Sets tags. An empty value removes its tag."""
        wanted = {legal(key): redact(value or "")[:MAX_TAG_CHARACTERS] for key, value in tags.items()}
        new = {key: value for key, value in wanted.items() if value and self.tags.get(key) != value}
        for key in [key for key, value in wanted.items() if not value and key in self.tags]:
            self._client.delete_tag(self.id, key)
            del self.tags[key]
        if new:
            self._client.log_batch(self.id, tags=[RunTag(*item) for item in new.items()])
            self.tags |= new

    def describe(self, params: Mapping[str, str]) -> None:
        """Logs params. MLflow never lets a param change, so each keeps its first value."""
        named = {legal(key): redact(value)[:6000] for key, value in params.items()}
        new = [Param(key, value) for key, value in named.items() if key not in self.params]
        for start in range(0, len(new), PARAM_BATCH):
            self._client.log_batch(self.id, params=new[start : start + PARAM_BATCH])
        self.params = named | self.params

    def add(self, step: int, time: float, metrics: Iterable[tuple[str, float]]) -> None:
        """Queues one record's points for `flush`, unless an earlier publisher sent them.

        They go in order, so the last vouches for the rest. If only some arrived, the repeats carry the same
        time, and MLflow stores equal points once.
        """
        points = [Metric(legal(name), float(value), int(time * 1000), step) for name, value in metrics]
        self._last = max(self._last, int(time * 1000))
        if points and step not in self._inherited_steps(points[-1].key):
            self._waiting += points

    def flush(self) -> None:
        """Sends the queued points."""
        for start in range(0, len(self._waiting), METRIC_BATCH):
            self._client.log_batch(self.id, metrics=self._waiting[start : start + METRIC_BATCH])
        self._waiting = []

    def set_status(self, status: str) -> None:
        """Sets the run's status, to one of MLflow's such as `FINISHED`."""
        if status == "RUNNING" and self._status != "RUNNING":
            self._client.update_run(self.id, status)
        elif status != self._status:
            # Its last result, so that a run rebuilt later keeps its duration.
            ended = max(round(self.began * 1000), self._last) if self._last else None
            self._client.set_terminated(self.id, status, ended)
        self._status = status

    def upload(self, folder: Path) -> None:
        """Adds a directory's files to the run's artifacts."""
        self._client.log_artifacts(self.id, str(folder))

    def _inherited_steps(self, name: str) -> set[int]:
        if name in self._inherited and name not in self._steps:
            self._steps[name] = {point.step for point in self._client.get_metric_history(self.id, name)}
        return self._steps.get(name, set())
