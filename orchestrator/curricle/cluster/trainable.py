"""The Tune Trainable: it owns a job's actors, and watches them for progress, failure and hangs."""

import time
from typing import Any

import ray
from ray import tune
from ray.experimental import internal_kv

from curricle.cluster.failures import classify
from curricle.cluster.protocol import ClusterSetup, JobRequest
from curricle.cluster.worker_group import WorkerGroup
from curricle.scheduling.resources import JobResult
from curricle_trainers.runtime import Heartbeat

POLL_SECONDS = 1.0
STOP_TIMEOUT_SECONDS = 15.0
"""Seconds without progress that a job may take to stop, unless it is saving."""
START_TIMEOUT_SECONDS = 1800.0
"""The least that a job is given to download and load its model, which shows no progress."""


def stop_key() -> str:
    return f"curricle/stop/{ray.get_runtime_context().get_job_id()}"


class StageTrainable(tune.Trainable):
    """Failures are results, not exceptions, so that Tune keeps this actor for the next job."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        return tune.PlacementGroupFactory([{}, *config["order"].size.bundles()])

    def setup(self, config: dict[str, Any], site: ClusterSetup) -> None:
        self._site, self._retiring = site, False
        self._workers: WorkerGroup | None = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self._order: JobRequest = config["order"]
        self._running: list[Any] | None = None
        self._polls: list[Any] = []
        self._heartbeat, self._progressed = Heartbeat(), time.monotonic()
        self._progress: object = None
        self._stopping = False
        return True

    def step(self) -> dict[str, Any]:
        if self._retiring:
            raise RuntimeError("this placement group may have lost a node, so Tune must not use it again")
        try:
            outcome = self._watch()
        except ray.exceptions.RayError as error:
            outcome = classify(error, self._order.job.folder, "rank0", self._heartbeat.evaluating)
            if outcome.kind != "out_of_memory":
                outcome = JobResult("crash", "a rank's process or its node died", evaluation=self._heartbeat.evaluating)
        if outcome and outcome.kind != "done":
            self.cleanup()
            spread = self._site.address and len(self._order.size.bundles()) > 1
            self._retiring = bool(spread and outcome.kind == "crash")
        return {
            "done": outcome is not None and not self._retiring,
            "order": self._order.number,
            "pulse": self._heartbeat,
            "outcome": outcome,
        }

    def cleanup(self) -> None:
        if self._workers:
            self._workers.kill()
            self._workers = None

    def _watch(self) -> JobResult | None:
        stop = internal_kv._internal_kv_exists(stop_key())
        if stop and not self._stopping:
            self._stopping, self._progressed = True, time.monotonic()
        if self._running is None:
            if stop:
                return JobResult("stopped")
            if self._workers and self._workers.size != self._order.size:
                self.cleanup()
            self._workers = self._workers or WorkerGroup(self._order.size, self._site)
            self._running = self._workers.start(self._order)
        assert self._workers
        self._polls = self._polls or [rank.poll.remote(stop) for rank in self._workers.ranks]
        finished, waiting = ray.wait(self._running, num_returns=len(self._running), timeout=POLL_SECONDS)
        outcomes: list[JobResult] = ray.get(finished)
        # When one rank fails, its peers may only see a broken connection.
        faults = sorted((o for o in outcomes if o.kind not in ("done", "stopped")), key=lambda o: o.kind == "crash")
        if faults or not waiting:
            return (faults or outcomes)[0]
        if not ray.wait(self._polls, num_returns=len(self._polls), timeout=0)[1]:
            heartbeats: list[Heartbeat] = ray.get(self._polls)
            self._polls, self._heartbeat = [], heartbeats[0]
            progress = tuple((heartbeat.beats, heartbeat.activity) for heartbeat in heartbeats)
            if progress != self._progress:
                self._progress, self._progressed = progress, time.monotonic()
        return self._overdue(stop)

    def _overdue(self, stop: bool) -> JobResult | None:
        idle, activity = time.monotonic() - self._progressed, self._heartbeat.activity
        starting = activity in ("starting", "loading")
        if stop and activity != "saving" and (idle > STOP_TIMEOUT_SECONDS or starting):
            return JobResult("stopped")
        if idle > max(self._order.stall_seconds, START_TIMEOUT_SECONDS * starting):
            message = f"no progress for {idle:.0f} s while {activity} (resources.stall_timeout)"
            return JobResult("crash", message, evaluation=self._heartbeat.evaluating)
        return None
