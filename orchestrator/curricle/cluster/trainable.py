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
"""Seconds without progress that a job may take to stop, unless it is saving, or loading with steps unsaved."""
START_TIMEOUT_SECONDS = 1800.0
"""The fewest seconds that a job is given to download and load its model, which shows no progress."""


def stop_key() -> str:
    """Returns the key in Ray's store whose presence asks this run's jobs to stop."""
    return f"curricle/stop/{ray.get_runtime_context().get_job_id()}"


class StageTrainable(tune.Trainable):
    """Runs one job at a time on a worker group, and reports a heartbeat at each of Tune's steps.

    Failures are results, not exceptions, so that Tune keeps this actor for the next job.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        size = config["request"].size
        return tune.PlacementGroupFactory([{}, *size.bundles()], "STRICT_PACK" if size.one_node else "PACK")

    def setup(self, config: dict[str, Any], cluster_setup: ClusterSetup) -> None:
        self._cluster_setup, self._retiring = cluster_setup, False
        self._workers: WorkerGroup | None = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self._request: JobRequest = config["request"]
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
            result = self._watch()
        except ray.exceptions.RayError as error:
            result = classify(error, self._request.job.folder, "rank0", self._heartbeat.evaluating)
            if result.kind != "out_of_memory":
                result = JobResult("crash", "a rank's process or its node died", evaluation=self._heartbeat.evaluating)
        if result and result.kind != "done":
            self.cleanup()
            spread = self._cluster_setup.address and len(self._request.size.bundles()) > 1
            self._retiring = bool(spread and result.kind == "crash")
        return {
            "done": result is not None and not self._retiring,
            "number": self._request.number,
            "heartbeat": self._heartbeat,
            "job_result": result,
        }

    def cleanup(self) -> None:
        if self._workers:
            self._workers.kill()
            self._workers = None

    def _watch(self) -> JobResult | None:
        """Starts the job if need be, and returns its result, or None while it runs."""
        stop = internal_kv._internal_kv_exists(stop_key())
        if stop and not self._stopping:
            self._stopping, self._progressed = True, time.monotonic()
        if self._running is None:
            if stop:
                return JobResult("stopped")
            if self._workers and self._workers.size != self._request.size:
                self.cleanup()
            self._workers = self._workers or WorkerGroup(self._request.size, self._cluster_setup)
            self._running = self._workers.start(self._request)
        assert self._workers
        self._polls = self._polls or [rank.poll.remote(stop) for rank in self._workers.ranks]
        finished, waiting = ray.wait(self._running, num_returns=len(self._running), timeout=POLL_SECONDS)
        results: list[JobResult] = ray.get(finished)
        # When one rank fails, its peers may only see a broken connection.
        faults = sorted((o for o in results if o.kind not in ("done", "stopped")), key=lambda o: o.kind == "crash")
        if faults or not waiting:
            return (faults or results)[0]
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
        will_save = activity == "saving" or (starting and self._heartbeat.unsaved)
        if stop and not will_save and (idle > STOP_TIMEOUT_SECONDS or starting):
            return JobResult("stopped")
        if idle > max(self._request.stall_seconds, START_TIMEOUT_SECONDS if starting else 0):
            message = f"no progress for {idle:.0f} s while {activity} (resources.stall_timeout)"
            return JobResult("crash", message, evaluation=self._heartbeat.evaluating)
        return None
