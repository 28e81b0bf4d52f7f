"""Decides which stage starts next, and what becomes of one that fails. It knows nothing of Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from curricle.planning.stages import Stage
from curricle.scheduling.fallbacks import Way
from curricle.scheduling.resources import Cluster, JobResources, JobResult
from curricle.scheduling.sizing import GB, Placement

QUEUE = 8
"""Jobs that may wait for room on an attached cluster, or as many as are running if that is more."""


@dataclass(eq=False)
class ScheduledJob:
    """A stage, with how it is to be run."""

    stage: Stage
    placement: Placement
    crashes: int = 0
    """Since it last saved a checkpoint."""
    placed: bool = False
    """Ray has found it room."""
    asked: set[str] = field(default_factory=set)
    """The keys of the evaluations that it was started with."""
    ways: Sequence[Way] = ()
    """The first favours no trial."""
    way: Way | None = None
    """The one in force."""

    @classmethod
    def of(cls, stage: Stage, ways: Sequence[Way], fits: Callable[[Placement], bool]) -> Self:
        """Returns a task that is run in the first way that fits its GPUs, or failing that in the first."""
        task = cls(stage, ways[0].placement, ways=ways)
        task.follow(next((way for way in ways if not way.placement.size.gpus or fits(way.placement)), ways[0]))
        return task

    def follow(self, way: Way) -> None:
        """Has the stage run in this way from now on."""
        self.way, self.placement, self.stage.spec = way, way.placement, way.spec


class Scheduler:
    def __init__(
        self,
        tasks: Sequence[ScheduledJob],
        cluster: Cluster,
        after_oom: Callable[[ScheduledJob], Placement | None],
        max_concurrent: int | None = None,
    ) -> None:
        """`tasks` are in order of priority."""
        self._attached, self._most = cluster.attached, max_concurrent
        self.waiting, self._after_oom = list(tasks), after_oom
        self.running: set[ScheduledJob] = set()
        self._done: set[Stage] = set()
        self._cpus, self._gpus = cluster.cpus, float(cluster.gpus)

    def release(self) -> list[ScheduledJob]:
        """The ready tasks that fit now. None passes a ready one that has to wait, so no large job starves."""
        released = []
        for task in self.waiting:
            if task.stage.after <= self._done:
                size = task.placement.size
                if len(self.running) == self._most or not self._has_room(size):
                    break
                task.placed, task.asked = self._is_sure(size), {key for _, key in task.stage.evaluations}
                self.running.add(task)
                self._cpus, self._gpus = self._cpus - size.cpus, self._gpus - size.gpus
                released.append(task)
        if released:
            self.waiting = [task for task in self.waiting if task not in self.running]
        return released

    def _has_room(self, size: JobResources) -> bool:
        queue = [task.placement.size for task in self.running if not task.placed]
        if not set(queue) <= {size}:  # Ray's queue has no order, so it holds jobs of one size
            return False
        if self._attached:  # only Ray knows what is free there, and an autoscaler acts on what waits in Ray
            return len(queue) < max(QUEUE, len(self.running) - len(queue))
        return size.cpus <= self._cpus and size.gpus <= self._gpus

    def _is_sure(self, size: JobResources) -> bool:
        """Whether Ray will place it at once. Smaller shares may have left what is free spread over several cards."""
        smaller = (0 < task.placement.size.gpus < min(1, size.gpus) for task in self.running)
        return not self._attached and not any(smaller)

    def finish(self, task: ScheduledJob, outcome: JobResult) -> tuple[set[str], str]:
        """Gives the trials that have now failed, and why. With none, a failed task is tried again."""
        stage, size = task.stage, task.placement.size
        self.running.remove(task)
        self._cpus, self._gpus = self._cpus + size.cpus, self._gpus + size.gpus
        if outcome.kind == "done":
            self._done.add(stage)
            return set(), ""
        if not stage.trials:  # they failed elsewhere while it ran
            return set(), outcome.message
        self.waiting.insert(0, task)
        message = outcome.message
        if outcome.kind == "crash":
            task.crashes += 1
            if task.crashes <= stage.spec.config.resources.retries:
                return set(), message
            message = f"{message} (tried {task.crashes} times)"
        elif outcome.kind == "out_of_memory":
            if larger := self._after_oom(task):
                task.placement = larger
                return set(), message
            message = _too_large(task, message)
        elif outcome.kind != "error":
            return set(), message
        failed = _blame(task, outcome)
        self.drop(failed)
        return failed, message

    def drop(self, trials: set[str]) -> None:
        """Forgets the work that only these trials wait for."""
        if not trials:
            return
        for stage in (task.stage for task in (*self.waiting, *self.running)):
            stage.trials -= trials
            for name, (_, wanted_by) in list(stage.evaluations.items()):
                wanted_by -= trials
                if not wanted_by:
                    del stage.evaluations[name]
        self.waiting = [task for task in self.waiting if task.stage.trials]


def _blame(task: ScheduledJob, outcome: JobResult) -> set[str]:
    """Returns the trials that fail with a job that will not be tried again as it is, and readies it for the rest."""
    stage, suspects = task.stage, set(task.stage.trials)
    if outcome.evaluation in task.asked:  # one trial's evaluation must not take down those that share its steps
        wanted = (trials for (_, key), (_, trials) in stage.evaluations.items() if key == outcome.evaluation)
        suspects = set().union(*wanted)
    # An error in the common way is nobody's own. But other settings may well cure a hang or a lack of memory.
    settled = outcome.kind == "error" and task.way in task.ways[:1]
    untried = [way for way in task.ways if not settled and way is not task.way and way.trials & suspects]
    if untried:
        task.follow(untried[0])
    else:
        task.crashes = 0
    return suspects.difference(*(way.trials for way in untried))


def _too_large(task: ScheduledJob, cause: str) -> str:
    placement = task.placement
    return (
        f"out of memory on {placement.size}, even with micro-batches of {placement.runtime.micro_batch_tokens} "
        f"tokens; the job was estimated at {placement.memory / GB:.1f} GB a rank. Use more resources.workers, "
        f"LoRA, or a lower rollout.max_tokens or rollout.cache_gb. {cause}"
    )
