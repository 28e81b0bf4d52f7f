"""What a sweep would take on given GPUs: shares, disk and schedule. It reads only the models' config.json."""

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
from curricle_trainers.models.memory import checkpoint_bytes
from curricle_trainers.settings import ModelConfig, TrialConfig
from curricle_trainers.trial.normalize import is_rl

CPUS_PER_GPU = 16


def forecast(sweep: Sweep, stages: Sequence[Stage], gpus: str) -> dict[str, Any]:
    cards, memory = parse_gpus(gpus)
    if not (cards and memory):
        raise InputError(f"--gpus {gpus}: expected a count and each card's memory, such as 8x80GB")
    cluster = Cluster(cards * CPUS_PER_GPU, cards * memory, cards, memory)
    models: dict[ModelConfig, ModelInfo] = {
        model: describe(sweep.source.model_path(model.name), model.revision)
        for model in dict.fromkeys(stage.spec.config.model for stage in stages)
    }
    sizer = Sizer(cluster, len(sweep.trials))

    def place(config: TrialConfig) -> Placement:
        engine = "torch" if config.rollout.engine == "torch" else "vllm"
        precision = "float32" if config.train.precision == "float32" else "bfloat16"
        return sizer.place(config, models[config.model], engine, precision)

    tasks = [ScheduledJob.of(stage, ways_of(stage, place), sizer.fits) for stage in stages]
    spans = _simulate(Scheduler(tasks, cluster, lambda _: None, sweep.source.max_concurrent), models)
    length = max((end for _, end in spans.values()), default=1.0)
    saved = {
        task: checkpoint_bytes(models[task.stage.spec.config.model].shape, task.stage.spec.config)
        for task in tasks
        if task.stage.start < task.stage.end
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
    final = sum(size for task, size in saved.items() if task.stage.end == task.stage.spec.schedule.steps)
    return {
        "disk_gb": final / GB,
        "peak_disk_gb": (final + passing) / GB,
        "gpu_use": sum(t.placement.size.gpus * (end - start) for t, (start, end) in spans.items()) / (cards * length),
        "jobs": [
            {
                "trials": sorted(task.stage.trials),
                "steps": [task.stage.start, task.stage.end],
                "workers": task.placement.size.workers,
                "gpus": task.placement.size.gpus,
                "memory_gb": task.placement.memory / GB,
                "fits": sizer.fits(task.placement),
                "start": start / length,
                "end": end / length,
            }
            for task, (start, end) in spans.items()
        ],
    }


def _simulate(scheduler: Scheduler, models: dict[ModelConfig, ModelInfo]) -> dict[ScheduledJob, tuple[float, float]]:
    """When each task starts and ends, if its time goes with parameters x tokens / GPUs."""
    spans: dict[ScheduledJob, tuple[float, float]] = {}
    running: list[tuple[float, int, ScheduledJob]] = []
    now, order = 0.0, count()
    while scheduler.waiting or running:
        for task in chain.from_iterable(iter(scheduler.release, [])):
            task.placed = True
            # An evaluation counts as one step of a trial, and its own recipe has no such step.
            config = next(iter(task.stage.specs.values())).config
            steps = max(1, task.stage.end - task.stage.start)
            tokens = config.algorithm.group_size * config.rollout.max_tokens if is_rl(config) else 500
            work = models[config.model].shape.parameters * steps * config.train.batch_size * tokens
            spans[task] = now, now + work / (task.placement.size.gpus or 0.01)
            heapq.heappush(running, (spans[task][1], next(order), task))
        now, _, task = heapq.heappop(running)
        scheduler.finish(task, JobResult("done"))
    return spans
