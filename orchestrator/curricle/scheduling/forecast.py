"""What a sweep would take on given GPUs: job sizes, disk and schedule. It reads only the models' config.json."""

import heapq
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

from curricle.planning.hub import ModelInfo, describe
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage
from curricle.scheduling.fallbacks import ways_of
from curricle.scheduling.resources import Cluster, JobResult
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle.scheduling.sizing import GB, Placement, Sizer, parse_gpus
from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import ENGINES, auto_engine
from curricle_trainers.models.memory import checkpoint_bytes
from curricle_trainers.models.sizes import count_together
from curricle_trainers.runtime import auto_precision
from curricle_trainers.settings import ModelConfig, TrialConfig
from curricle_trainers.trial.normalize import is_rl

CPUS_PER_GPU = 16


def forecast(sweep: Sweep, stages: Sequence[Stage], gpus: str) -> dict[str, Any]:
    """Returns `Plan.forecast` for GPUs such as `8x80GB`, by running the real scheduler on estimated times."""
    gpu_count, memory = parse_gpus(gpus)
    if not (gpu_count and memory):
        raise InputError(f"--gpus {gpus}: expected a count and each GPU's memory, such as 8x80GB")
    cluster = Cluster(gpu_count * CPUS_PER_GPU, gpu_count * memory, gpu_count, memory)
    models: dict[ModelConfig, ModelInfo] = {
        model: describe(sweep.source.model_path(model.name), model.revision)
        for model in dict.fromkeys(stage.spec.config.model for stage in stages)
    }
    count_together(info.config for info in models.values())
    sizer = Sizer(cluster, len(sweep.trials))

    def place(config: TrialConfig) -> Placement:
        # The cluster is taken to have every engine.
        engine = auto_engine(True, ENGINES.versions) if config.rollout.engine == "auto" else config.rollout.engine
        precision = auto_precision(True) if config.train.precision == "auto" else config.train.precision
        return sizer.place(config, models[config.model], engine, precision)

    jobs = [ScheduledJob.of(stage, ways_of(stage, place), sizer.fits) for stage in stages]
    spans = _simulate(Scheduler(jobs, cluster, lambda _: None, sweep.source.max_concurrent), models)
    length = max((end for _, end in spans.values()), default=1.0)
    saved = {
        job: checkpoint_bytes(models[job.stage.spec.config.model].shape, job.stage.spec.config)
        for job in jobs
        if job.stage.start < job.stage.end
    }
    # While a job writes a checkpoint, it still holds those that it keeps.
    passing = max(
        (
            sum(
                size * t.stage.spec.config.checkpoint.keep
                for t, size in saved.items()
                if spans[t][0] <= time < spans[t][1]
            )
            for time in sorted({start for start, _ in spans.values()})[:200]
        ),
        default=0,
    )
    final = sum(size for job, size in saved.items() if job.stage.end == job.stage.spec.schedule.steps)
    return {
        "disk_gb": final / GB,
        "peak_disk_gb": (final + passing) / GB,
        "gpu_use": sum(t.placement.size.gpus * (end - start) for t, (start, end) in spans.items())
        / (gpu_count * length),
        "jobs": [
            {
                "trials": sorted(job.stage.trials),
                "steps": [job.stage.start, job.stage.end],
                "workers": job.placement.size.workers,
                "gpus": job.placement.size.gpus,
                "memory_gb": job.placement.memory / GB,
                "fits": sizer.fits(job.placement),
                "start": start / length,
                "end": end / length,
            }
            for job, (start, end) in spans.items()
        ],
    }


def _simulate(scheduler: Scheduler, models: dict[ModelConfig, ModelInfo]) -> dict[ScheduledJob, tuple[float, float]]:
    """Returns when each job starts and ends, if its time goes with parameters x tokens / GPUs."""
    spans: dict[ScheduledJob, tuple[float, float]] = {}
    running: list[tuple[float, int, ScheduledJob]] = []
    now, tie_breaker = 0.0, count()
    while scheduler.waiting or running:
        for job in chain.from_iterable(iter(scheduler.release, [])):
            job.placed = True
            # An evaluation counts as one step of a trial, and its own spec has no such step.
            config = next(iter(job.stage.specs.values())).config
            steps = max(1, job.stage.end - job.stage.start)
            tokens = config.algorithm.group_size * config.rollout.max_tokens if is_rl(config) else 500
            work = models[config.model].shape.parameters * steps * config.train.batch_size * tokens
            spans[job] = now, now + work / (job.placement.size.gpus or 0.01)
            heapq.heappush(running, (spans[job][1], next(tie_breaker), job))
        now, _, job = heapq.heappop(running)
        scheduler.finish(job, JobResult("done"))
    return spans
