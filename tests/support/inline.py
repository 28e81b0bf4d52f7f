"""Runs whole sweeps in this process: the real API, runner and jobs, with neither Ray nor MLflow.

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
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_trainers.data.problems import forget_problems
from curricle_trainers.engines.base import start_engine
from curricle_trainers.runtime import Heartbeat
from curricle_trainers.training.loop import run_job

TRAINER_LOG = logging.getLogger("curricle_trainers")


@dataclass
class Jobs:
    """What the runs inside one `inline` block have done."""

    stop_after: int | None = None
    """Once this many steps are trained, the run gets SIGTERM."""
    steps: int = 0
    orders: list = field(default_factory=list)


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


class InlineExecutor:
    """Stands in for Ray as a machine of one core. A job runs when the dispatcher asks for news."""

    def __init__(self, jobs):
        self._jobs, self._orders, self._news, self._stopping = jobs, deque(), deque(), False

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
            self._orders.append(message)

    def receive(self, timeout):
        if self._orders and not self._news:
            order, heartbeat = self._orders.popleft(), Heartbeat()
            outcome = JobResult("stopped") if self._stopping else self._run(order, heartbeat)
            self._news += [(order.number, heartbeat), (order.number, outcome)]
        return self._news.popleft() if self._news else None

    def _run(self, order, heartbeat):
        self._jobs.orders.append(order)
        level = TRAINER_LOG.level
        with closing(Log(order.log / "rank0.log")) as log:
            watcher = _Watcher(self._jobs, heartbeat, log)
            TRAINER_LOG.addHandler(watcher)
            TRAINER_LOG.setLevel(logging.INFO)
            try:
                run_job(order.job, start_engine(order.job.runtime), heartbeat)
            except Exception as error:
                TRAINER_LOG.exception("The job ended early")
                return classify(error, order.job.folder, "rank0", heartbeat.evaluating)
            finally:
                TRAINER_LOG.removeHandler(watcher)
                TRAINER_LOG.setLevel(level)
        return JobResult("done")


def _grade_here(judge, grader, *arguments):
    return GRADERS[grader].grade(*arguments)


@contextmanager
def inline(stop_after=None, isolate=True):
    """Within it, `run`, `resume`, `extend` and `regrade` start no Ray and publish nothing. Yields their `Jobs`.

    With `isolate` off, a plugin's reward runs in this process too, with no timeout, which saves each job a start.
    """
    jobs = Jobs(stop_after)
    with (
        patch("curricle.execution.runner.TuneProcess", lambda setup: InlineExecutor(jobs)),
        patch("curricle.execution.runner.Tracking") as tracking,
        patch("curricle.api.folders.Tracking", tracking),
        nullcontext() if isolate else patch.object(GraderSandbox, "_grade_apart", _grade_here),
    ):
        tracking.return_value.__enter__.return_value.finish.return_value = None
        yield jobs
