"""Sends ready stages to Ray, and records what comes of them."""

import math
import time
from pathlib import Path

from curricle.cluster.protocol import JobRequest
from curricle.cluster.tune_process import STOP, TuneProcess
from curricle.execution.journal import Journal
from curricle.execution.signals import Stop
from curricle.folder.records import Folder
from curricle.folder.retention import dead_ends, prune
from curricle.planning.planner import Sweep
from curricle.scheduling.measured import conditions
from curricle.scheduling.resources import JobResult
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle_trainers.runtime import Heartbeat
from curricle_trainers.settings import seconds
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import relative
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.job import Job

IDLE_NOTICE_SECONDS = 30.0
"""Seconds without any job at work, after which the user is told what the run waits for."""


class Dispatcher:
    """Carries one scheduler's jobs to one Tune process, and their results back. The runner calls `step` in a loop."""

    def __init__(
        self, folder: Folder, sweep: Sweep, journal: Journal, stop: Stop, scheduler: Scheduler, tune: TuneProcess
    ) -> None:
        self._folder = folder
        self._journal = journal
        self._progress = journal.progress
        self._stop = stop
        self._scheduler = scheduler
        self._tune = tune
        self._names = {trial.id: trial.name for trial in sweep.trials}
        self._plugins = sweep.plugins
        self._checkpoint_owners = folder.checkpoint_owners()
        self._dead_ends = dead_ends(sweep.trials)
        self._live: dict[int, ScheduledJob] = {}
        """The jobs that have been sent and have not ended, by number."""
        self._checkpoints: dict[int, int] = {}
        """How many checkpoints each job has saved. A job is here only once Ray has placed it."""
        self._idle_notice_at = time.monotonic() + IDLE_NOTICE_SECONDS
        self._draining = False

    @property
    def busy(self) -> bool:
        """Whether a job is out, or one is still to be sent."""
        return bool(self._live or (self._scheduler.waiting and not self._stop.reason))

    def step(self) -> None:
        """Sends the jobs that are ready, or passes on a stop, and then waits briefly for one message."""
        if not self._stop.reason:
            for job in self._scheduler.release():
                self._start(job)
            assert self._live, "a stage waits for one that will never run"
        elif not self._draining:
            self._draining = True
            self._progress.echo("Stopping: saving the last whole step of each running job")
            self._tune.send(STOP)
        elif not self._checkpoints:  # the rest wait for room, and may wait for ever
            self.abandon("stopped")
            return
        message = self._tune.receive(timeout=0.2)
        if isinstance(message, tuple):
            self._handle(*message)
        elif self._live and not self._checkpoints and time.monotonic() > self._idle_notice_at:
            self._idle_notice_at = math.inf
            size = next(iter(self._live.values())).placement.size
            self._progress.echo(f"Waiting for room on the cluster: the next job needs {size}")

    def abandon(self, reason: str) -> None:
        """Ends every job that is out, since Ray is gone or is about to be. Those that had started count as crashed."""
        for number in list(self._live):
            if number in self._checkpoints:
                self._end(number, JobResult("crash", reason))
            else:
                self._scheduler.finish(self._live.pop(number), JobResult("stopped"))

    def _handle(self, number: int, event: Heartbeat | JobResult) -> None:
        self._idle_notice_at = time.monotonic() + IDLE_NOTICE_SECONDS
        self._placed(number)
        if isinstance(event, Heartbeat):
            self._heartbeat(number, event)
        else:
            self._end(number, event)

    def _logs(self, number: int) -> Path:
        return layout.job_logs_path(self._journal.run.path, number)

    def _start(self, job: ScheduledJob) -> None:
        stage, placement = job.stage, job.placement
        number = next(self._journal.job_numbers)
        evaluations: dict[int, tuple[EvalSpec, ...]] = {}
        for (step, _), (evaluation, _) in stage.evaluations.items():
            evaluations[step] = (*evaluations.get(step, ()), evaluation)
        wanted = stage.spec.history.state(stage.end) not in self._dead_ends
        work = Job(stage.spec, stage.end, evaluations, self._folder.root, placement.runtime, self._plugins, wanted)
        stall = seconds(stage.spec.config.resources.stall_timeout)
        self._tune.send(JobRequest(number, work, placement.size, self._logs(number), stall, placement.engine_fraction))
        self._live[number] = job
        if job.placed:
            self._placed(number)

    def _placed(self, number: int) -> None:
        if number in self._checkpoints:
            return
        job = self._live[number]
        stage, trials = job.stage, sorted(job.stage.trials)
        job.placed = True
        self._checkpoints[number] = 0
        name = self._names[trials[0]] if len(trials) == 1 else f"shared by {len(trials)} trials"
        if stage.spec.id not in self._names:
            name = f"warm start of {name}" if len(trials) == 1 else f"warm start {name}"
        self._progress.start(number, name, stage.end)
        if stage.replayed:
            self._progress.echo(
                f"note: {name}: steps {stage.start + 1} to {stage.replayed} are trained again, since step "
                f"{stage.replayed} kept only its weights (checkpoint.final, or `curricle clean`), which stay"
            )
        record = {"trials": trials, "steps": [stage.start, stage.end], "size": vars(job.placement.size)}
        record |= conditions(stage, job.placement, self._scheduler.cluster)
        self._journal.run.write(layout.STARTED, number, record)

    def _heartbeat(self, number: int, heartbeat: Heartbeat) -> None:
        if "seconds" in heartbeat.metrics:
            self._journal.time_left.advance(self._live[number].stage, heartbeat.step, heartbeat.metrics["seconds"])
            self._journal.estimate()
        self._progress.update(number, heartbeat)
        if heartbeat.checkpoints > self._checkpoints[number]:
            self._checkpoints[number] = heartbeat.checkpoints
            self._live[number].crashes = 0
            prune(self._folder.store, self._checkpoint_owners, along=self._live[number].stage.spec.history)

    def _end(self, number: int, result: JobResult) -> None:
        job = self._live.pop(number)
        stage = job.stage
        del self._checkpoints[number]
        if result.kind in ("disk_full", "unfit_node"):
            self._stop.request(result.kind)
        elif self._stop.reason and result.kind == "crash":  # a batch system signals the workers too
            result = JobResult("stopped")
        failed, cause = self._scheduler.finish(job, result)
        if result.kind == "done":
            news = f"trained to step {stage.end}" if stage.start < stage.end else f"evaluated step {stage.end}"
        elif result.kind in ("stopped", "disk_full"):
            news = "stopped"
        elif result.kind == "unfit_node":
            news = f"not run on {cause}"
        else:
            news = f"failed: {cause}" if failed or not stage.trials else f"trying again after: {cause}"
        if result.kind == "done":
            self._journal.time_left.finish(stage)
        self._journal.estimate(now=not self._scheduler.waiting)
        self._progress.end(number, news, result.kind == "done")
        prune(self._folder.store, self._checkpoint_owners, along=stage.spec.history)
        log = layout.process_log_path(self._logs(number), result.process)
        self._journal.fail(failed, cause, relative(log, self._folder.root))
        self._journal.run.write(layout.ENDED, number, {"outcome": result.kind, "message": result.message})
