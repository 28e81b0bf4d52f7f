"""Decides which stage starts next, and what becomes of one that fails. It knows nothing of Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from curricle.planning.stages import Stage
from curricle.scheduling.fallbacks import Way
from curricle.scheduling.resources import Cluster, JobResources, JobResult
from curricle.scheduling.sizing import GB, Placement

QUEUE = 8
"""How many jobs may wait for room on an attached cluster, or as many as are running if that is more."""


@dataclass(eq=False)
class ScheduledJob:
    """A stage, with how it is to be run."""

    stage: Stage
    placement: Placement
    crashes: int = 0
    """How often it has crashed since it last saved a checkpoint."""
    placed: bool = False
    """Whether Ray has found it room."""
    asked: set[str] = field(default_factory=set)
    """The keys of the evaluations that it was started with."""
    ways: Sequence[Way] = ()
    """The ways in which it can be run. The first favours no trial."""
    way: Way | None = None
    """The way in force."""

    @classmethod
    def of(cls, stage: Stage, ways: Sequence[Way], fits: Callable[[Placement], bool]) -> Self:
        """Returns a job that is run in the first way that fits its GPUs, or failing that in the first."""
        job = cls(stage, ways[0].placement, ways=ways)
        job.follow(next((way for way in ways if not way.placement.size.gpus or fits(way.placement)), ways[0]))
        return job

    def follow(self, way: Way) -> None:
        """Has the stage run in this way from now on."""
        self.way, self.placement, self.stage.spec = way, way.placement, way.spec


class Scheduler:
    """A queue of jobs, each released once its parent stages are done and the cluster has room for it."""

    def __init__(
        self,
        jobs: Sequence[ScheduledJob],
        cluster: Cluster,
        after_oom: Callable[[ScheduledJob], Placement | None],
        max_concurrent: int | None = None,
        awake: Callable[[ScheduledJob], Placement] | None = None,
    ) -> None:
        """`jobs` are in order of priority. `after_oom` returns a job's next placement, or None to give up.

        `awake` returns a job's placement for an engine that never sleeps.
        """
        self.cluster = cluster
        self._max_concurrent = max_concurrent
        self._after_oom, self._awake = after_oom, awake
        self.waiting = list(jobs)
        self.running: set[ScheduledJob] = set()
        self._done: set[Stage] = set()
        self._free_cpus, self._free_gpus = cluster.cpus, float(cluster.gpus)

    def release(self) -> list[ScheduledJob]:
        """Returns the ready jobs that fit now. None passes a ready one that has to wait, so no large job starves."""
        released = []
        for job in self.waiting:
            if job.stage.after <= self._done:
                size = job.placement.size
                if len(self.running) == self._max_concurrent or not self._has_room(size):
                    break
                job.placed = self._starts_at_once(size)
                job.asked = {key for _, key in job.stage.evaluations}
                self.running.add(job)
                self._free_cpus -= size.cpus
                self._free_gpus -= size.gpus
                released.append(job)
        if released:
            self.waiting = [job for job in self.waiting if job not in self.running]
        return released

    def _has_room(self, size: JobResources) -> bool:
        queue = [job.placement.size for job in self.running if not job.placed]
        if not set(queue) <= {size}:  # Ray's queue has no order, so it holds jobs of one size
            return False
        if self.cluster.attached:  # only Ray knows what is free there, and an autoscaler acts on what waits in Ray
            return len(queue) < max(QUEUE, len(self.running) - len(queue))
        return size.cpus <= self._free_cpus and size.gpus <= self._free_gpus

    def _starts_at_once(self, size: JobResources) -> bool:
        """Returns whether Ray will place it at once. Smaller fractions may have left room spread over several GPUs."""
        smaller = (0 < job.placement.size.gpus < min(1, size.gpus) for job in self.running)
        return not self.cluster.attached and not any(smaller)

    def finish(self, job: ScheduledJob, result: JobResult) -> tuple[set[str], str]:
        """Returns the trials that fail with this result, and why. With none, a failed job is tried again."""
        stage, size = job.stage, job.placement.size
        self.running.remove(job)
        self._free_cpus += size.cpus
        self._free_gpus += size.gpus
        if result.kind == "done":
            self._done.add(stage)
            return set(), ""
        if not stage.trials:  # they failed elsewhere while it ran
            return set(), result.message
        self.waiting.insert(0, job)
        message = result.message
        if result.kind == "crash":
            job.crashes += 1
            if job.crashes <= stage.spec.config.resources.retries:
                return set(), message
            message = f"{message} (tried {job.crashes} times)"
        elif result.kind == "out_of_memory":
            if larger := self._after_oom(job):
                job.placement = larger
                return set(), message
            message = _too_large(job, message)
        elif result.kind == "cannot_sleep":
            if self._awake and job.placement.runtime.engine_sleeps:
                job.placement = self._awake(job)
                return (
                    set(),
                    f"{message}, so the engine stays awake. To skip the check, add sleep to resources.turn_off",
                )
        elif result.kind != "error":
            return set(), message
        failed = _blame(job, result)
        self.drop(failed)
        return failed, message

    def drop(self, trials: set[str]) -> None:
        """Forgets the work that only these trials wait for."""
        if not trials:
            return
        for stage in (job.stage for job in (*self.waiting, *self.running)):
            stage.trials -= trials
            for name, (_, wanted_by) in list(stage.evaluations.items()):
                wanted_by -= trials
                if not wanted_by:
                    del stage.evaluations[name]
        self.waiting = [job for job in self.waiting if job.stage.trials]


def _blame(job: ScheduledJob, result: JobResult) -> set[str]:
    """Returns the trials that fail with a job that will not be tried again as it is, and readies it for the rest."""
    stage, suspects = job.stage, set(job.stage.trials)
    if result.evaluation in job.asked:  # one trial's evaluation must not take down those that share its steps
        wanted = (trials for (_, key), (_, trials) in stage.evaluations.items() if key == result.evaluation)
        suspects = set().union(*wanted)
    # An error in the common way is nobody's own. But other settings may well cure a hang or a lack of memory.
    settled = result.kind == "error" and job.way in job.ways[:1]
    untried = [way for way in job.ways if not settled and way is not job.way and way.trials & suspects]
    if untried:
        job.follow(untried[0])
    else:
        job.crashes = 0
    return suspects.difference(*(way.trials for way in untried))


def _too_large(job: ScheduledJob, cause: str) -> str:
    placement = job.placement
    return (
        f"out of memory on {placement.size}, even with micro-batches of {placement.runtime.micro_batch_tokens} "
        f"tokens; the job was estimated at {placement.memory / GB:.1f} GB a rank. Use more resources.workers, "
        f"LoRA, or a lower rollout.max_tokens or rollout.cache_gb. {cause}"
    )
