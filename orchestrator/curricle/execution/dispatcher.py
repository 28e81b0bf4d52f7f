"""The loop of a run: sends ready stages to Ray, and records what comes of them."""

import time
from collections.abc import Callable
from itertools import count

from curricle.cluster.failures import is_disk_full
from curricle.cluster.protocol import JobRequest
from curricle.cluster.tune_process import STOP, TuneProcess
from curricle.execution.progress import Progress
from curricle.execution.signals import Stop
from curricle.folder.records import Folder, Run
from curricle.folder.retention import prune
from curricle.planning.planner import Sweep
from curricle.scheduling.resources import JobResult
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle_trainers.runtime import Heartbeat
from curricle_trainers.settings import seconds
from curricle_trainers.storage.files import relative
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.job import Job

IDLE_NOTICE_SECONDS = 30.0
"""Seconds without any job at work, after which the user is told what the run waits for."""


class Dispatcher:
    def __init__(self, folder: Folder, run: Run, sweep: Sweep, progress: Progress, stop: Stop) -> None:
        self._folder, self._run, self._progress, self._stop = folder, run, progress, stop
        self.failed: set[str] = set()
        self._names = {trial.id: trial.name for trial in sweep.trials}
        self._plugins, self._kept = sweep.plugins, folder.checkpoint_owners()
        self._numbers = count(1)
        self._live: dict[int, ScheduledJob] = {}
        self._checkpoints: dict[int, int] = {}
        """For each job that Ray has placed."""
        self._heard: float | None = None

    def dispatch(self, scheduler: Scheduler, executor: TuneProcess, poll: Callable[[], None]) -> None:
        """Returns when nothing is left, or when a stop has drained the running jobs."""
        self._scheduler, self._heard, draining = scheduler, time.monotonic(), False
        while self._live or (self._scheduler.waiting and not self._stop.reason):
            try:
                if not self._stop.reason:
                    for task in self._scheduler.release():
                        self._start(task, executor)
                    assert self._live, "a stage waits for one that will never run"
                elif not draining:
                    draining = True
                    self._progress.echo("Stopping: saving the last whole step of each running job")
                    executor.send(STOP)
                elif not self._checkpoints:  # the rest wait for room, and may wait for ever
                    return self.abandon("stopped")
                news = executor.receive(timeout=0.2)
                if isinstance(news, tuple):
                    (number, event), self._heard = news, time.monotonic()
                    self._placed(number)
                    if isinstance(event, Heartbeat):
                        self._beat(number, event)
                    else:
                        self._end(number, event)
                elif (
                    self._heard
                    and not self._checkpoints
                    and self._live
                    and time.monotonic() - self._heard > IDLE_NOTICE_SECONDS
                ):
                    size, self._heard = next(iter(self._live.values())).placement.size, None
                    self._progress.echo(f"Waiting for room on the cluster: the next job needs {size}")
                poll()
            except OSError as error:
                if not is_disk_full(error):
                    raise
                self._stop.request("disk_full")

    def abandon(self, reason: str) -> None:
        """Ray is gone, and its jobs with it."""
        for number in list(self._live):
            if number in self._checkpoints:
                self._end(number, JobResult("crash", reason))
            else:
                self._scheduler.finish(self._live.pop(number), JobResult("stopped"))

    def fail(self, trials: set[str], error: str, log: str | None = None) -> None:
        self.failed |= trials
        for id in sorted(trials):
            self._run.write("failed", id, {"error": error, "log": log})

    def _start(self, task: ScheduledJob, executor: TuneProcess) -> None:
        stage, number = task.stage, next(self._numbers)
        evaluations: dict[int, tuple[EvalSpec, ...]] = {}
        for (step, _), (evaluation, _) in stage.evaluations.items():
            evaluations[step] = (*evaluations.get(step, ()), evaluation)
        job = Job(stage.spec, stage.end, evaluations, self._folder.root, task.placement.runtime, self._plugins)
        stall, log = seconds(stage.spec.config.resources.stall_timeout), self._run.path / "logs" / str(number)
        executor.send(JobRequest(number, job, task.placement.size, log, stall, task.placement.engine_share))
        self._live[number] = task
        if task.placed:
            self._placed(number)

    def _placed(self, number: int) -> None:
        if number in self._checkpoints:
            return
        task = self._live[number]
        stage, trials, size = task.stage, sorted(task.stage.trials), vars(task.placement.size)
        task.placed, self._checkpoints[number] = True, 0
        name = self._names[trials[0]] if len(trials) == 1 else f"shared by {len(trials)} trials"
        self._progress.start(number, name if stage.spec.id in self._names else f"warm start of {name}", stage.end)
        self._run.write("started", number, {"trials": trials, "steps": [stage.start, stage.end], "size": size})

    def _beat(self, number: int, heartbeat: Heartbeat) -> None:
        self._progress.update(number, heartbeat)
        if heartbeat.checkpoints > self._checkpoints[number]:
            self._checkpoints[number], self._live[number].crashes = heartbeat.checkpoints, 0
            prune(self._folder.store, self._kept, along=self._live[number].stage.spec.history)

    def _end(self, number: int, outcome: JobResult) -> None:
        task = self._live.pop(number)
        stage = task.stage
        del self._checkpoints[number]
        if outcome.kind in ("disk_full", "unfit_node"):
            self._stop.request(outcome.kind)
        elif self._stop.reason and outcome.kind == "crash":  # a batch system signals the workers too
            outcome = JobResult("stopped")
        failed, cause = self._scheduler.finish(task, outcome)
        if outcome.kind == "done":
            news = f"trained to step {stage.end}" if stage.start < stage.end else f"evaluated step {stage.end}"
        elif outcome.kind in ("stopped", "disk_full"):
            news = "stopped"
        elif outcome.kind == "unfit_node":
            news = f"not run on {cause}"
        else:
            news = f"failed: {cause}" if failed or not stage.trials else f"trying again after: {cause}"
        self._progress.end(number, news, outcome.kind == "done")
        prune(self._folder.store, self._kept, along=stage.spec.history)
        log = self._run.path / "logs" / str(number) / f"{outcome.process}.log"
        self.fail(failed, cause, relative(log, self._folder.root))
        self._run.write("ended", number, {"outcome": outcome.kind, "message": outcome.message})
