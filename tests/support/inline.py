"""Runs whole sweeps in this process: the real API, runner and jobs, without Ray.

with inline() as jobs:
    curricle.run(file, out=out)
assert jobs.steps == 6
"""

import logging
import signal
from collections import deque
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

from curricle.cluster.failures import classify
from curricle.cluster.tune_process import STOP
from curricle.folder.logs import Log
from curricle.scheduling.resources import Cluster, JobResult, Node
from curricle_trainers.data.problems import forget_problems
from curricle_trainers.engines.base import start_engine
from curricle_trainers.runtime import Heartbeat
from curricle_trainers.training.loop import run_job

from tests.support.grading import graded_in_process
from tests.support.untracked import untracked

TRAINER_LOG = logging.getLogger("curricle_trainers")


@dataclass
class Jobs:
    """What the runs inside one `inline` block have done."""

    stop_after: int | None = None
    """Once this many steps are trained, the run gets SIGTERM."""
    steps: int = 0
    orders: list = field(default_factory=list)
    """The `JobRequest` of each job that ran."""


class _Watcher(logging.Handler):
    """Writes a job's log, counts its steps and stops it on time."""

    def __init__(self, jobs, heartbeat, log):
        super().__init__()
        self.jobs, self.heartbeat, self.log = jobs, heartbeat, log

    def emit(self, record):
        line = self.format(record)
        self.log.write(line)
        if line.startswith("Step ") and ": evaluating " not in line:
            self.jobs.steps += 1
            if self.jobs.steps == self.jobs.stop_after:
                self.heartbeat.stop = True
                signal.raise_signal(signal.SIGTERM)


class InlineTune:
    """Stands in for Ray as a machine of one core. A job runs when the dispatcher asks for news."""

    def __init__(self, jobs):
        self._jobs, self._requests, self._news, self._stopping = jobs, deque(), deque(), False

    def __enter__(self):
        forget_problems()
        return self

    def __exit__(self, *_):
        pass

    def cluster(self):
        return Cluster.of([Node("here", cpus=1, memory=2**36)], attached=False)

    def send(self, message):
        if message == STOP:
            self._stopping = True
        else:
            self._requests.append(message)

    def receive(self, timeout):
        if self._requests and not self._news:
            request, heartbeat = self._requests.popleft(), Heartbeat()
            result = JobResult("stopped") if self._stopping else self._run(request, heartbeat)
            self._news += [(request.number, heartbeat), (request.number, result)]
        return self._news.popleft() if self._news else None

    def _run(self, request, heartbeat):
        self._jobs.orders.append(request)
        level = TRAINER_LOG.level
        with closing(Log(request.log / "rank0.log")) as log:
            watcher = _Watcher(self._jobs, heartbeat, log)
            TRAINER_LOG.addHandler(watcher)
            TRAINER_LOG.setLevel(logging.INFO)
            try:
                run_job(request.job, start_engine(request.job.runtime), heartbeat)
            except Exception as error:
                TRAINER_LOG.exception("The job ended early")
                return classify(error, request.job.folder, "rank0", heartbeat.evaluating)
            finally:
                TRAINER_LOG.removeHandler(watcher)
                TRAINER_LOG.setLevel(level)
        return JobResult("done")


@contextmanager
def inline(stop_after=None, isolate=True, publish=False):
    """Within it, `run`, `resume`, `extend` and `regrade` start no Ray. Yields their `Jobs`.

    With `isolate` off, a plugin's reward runs in this process too, with no timeout, which saves each job a start.
    With `publish`, the real publisher updates MLflow, in its own process.
    """
    jobs = Jobs(stop_after)
    with (
        patch("curricle.execution.runner.TuneProcess", lambda setup: InlineTune(jobs)),
        nullcontext() if publish else untracked(),
        nullcontext() if isolate else graded_in_process(),
    ):
        yield jobs
