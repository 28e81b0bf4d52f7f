"""What a sweep would take on given GPUs: hours, job sizes and disk. It reads only the models' config.json."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, count
from typing import Any

from curricle.folder.pins import binding_pin
from curricle.folder.records import Folder
from curricle.planning.hub import ModelInfo, describe
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage
from curricle.scheduling import lengths, step_time
from curricle.scheduling.fallbacks import ways_of
from curricle.scheduling.gpus import CPUS_PER_GPU, Gpus, parse_gpus
from curricle.scheduling.measured import Measured
from curricle.scheduling.resources import JobResult
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle.scheduling.sizing import GB, Placement, Sizer
from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import ENGINES, auto_engine
from curricle_trainers.models.dimensions import ModelDims
from curricle_trainers.models.memory import FLOAT32, checkpoint_bytes, trainable
from curricle_trainers.models.sizes import count_together
from curricle_trainers.runtime import auto_precision
from curricle_trainers.settings import ModelConfig, TrialConfig
from curricle_trainers.trial.normalize import is_rl

HOUR = 3600
KIND = ("model", "kind", "gpus", "workers", "micro_batch_tokens", "cache_gb", "fits", "basis")
"""Jobs that agree in these are of one kind."""

Spans = dict[ScheduledJob, tuple[float, float]]
"""When each job starts and ends, in seconds."""


@dataclass(frozen=True)
class _Duration:
    """A job's seconds, and where they come from."""

    total: float
    step: float | None
    basis: str
    """`measured` step times, `lengths` if only those of its responses are measured, or `modelled`."""


def forecast(sweep: Sweep, stages: Sequence[Stage], text: str, folder: Folder | None = None) -> dict[str, Any]:
    """Returns `Plan.forecast` for GPUs such as `2x8x80GB`, by running the real scheduler on estimated times."""
    gpus = parse_gpus(text)
    if not (gpus.count and gpus.memory):
        raise InputError(f"--gpus {text}: expected a count and each GPU's memory, such as 8x80GB")
    cluster, measured = gpus.cluster(), Measured(folder, gpus)
    models: dict[ModelConfig, ModelInfo] = {
        model: describe(sweep.source.model_path(model.name), model.revision)
        for model in dict.fromkeys(stage.spec.config.model for stage in stages)
    }
    count_together(info.config for info in models.values())
    sizer = Sizer(cluster, len(sweep.trials))
    pins = {model: pin for model in models if folder and (pin := binding_pin(folder, model))}

    def place(config: TrialConfig) -> Placement:
        if pin := pins.get(config.model):
            return sizer.place(config, models[config.model], pin.engine, pin.precision)
        # The cluster is taken to have every engine.
        engine = auto_engine(True, ENGINES.versions) if config.rollout.engine == "auto" else config.rollout.engine
        precision = auto_precision(True) if config.train.precision == "auto" else config.train.precision
        return sizer.place(config, models[config.model], engine, precision)

    jobs = [ScheduledJob.of(stage, ways_of(stage, place), sizer.fits) for stage in stages]
    dims = {job: models[job.stage.spec.config.model].shape for job in jobs}
    durations = [{job: _duration(job, dims[job], gpus, measured, fill) for job in jobs} for fill in lengths.FILLS]
    schedules = [
        _simulate(Scheduler(jobs, cluster, lambda _: None, sweep.source.max_concurrent), own) for own in durations
    ]
    hours = [max((end for _, end in spans.values()), default=0.0) / HOUR for spans in schedules]
    gpu_hours = [sum(job.placement.size.gpus * own[job].total for job in jobs) / HOUR for own in durations]
    spans, length = schedules[1], hours[1] * HOUR
    rows = [
        _row(job, durations[1][job]) | {"fits": sizer.fits(job.placement), "start": start / length, "end": end / length}
        for job, (start, end) in spans.items()
    ]
    assumptions = _assumptions(gpus, jobs)
    if sweep.halving:
        assumptions.append("Successive halving stops no more trials. Each one that it stops takes less.")
    for engine, precision in sorted({(pin.engine, pin.precision) for pin in pins.values()}):
        assumptions.append(f"Jobs keep the engine and precision of the folder's results: {engine} and {precision}.")
    if folder and not any(row["basis"] == "measured" for row in rows):
        assumptions.append("The folder has timed no such steps on such GPUs, so none of its speeds is used.")
    return {
        "hours": hours[1],
        "hours_range": [min(hours), max(hours)],
        "gpu_hours": gpu_hours[1],
        "gpu_hours_range": [min(gpu_hours), max(gpu_hours)],
        "gpu_use": gpu_hours[1] / (gpus.count * hours[1]) if jobs else 0.0,
        **_disk(spans, dims),
        "assumptions": assumptions,
        "kinds": _kinds(rows),
        "jobs": rows,
    }


def _duration(job: ScheduledJob, dims: ModelDims, gpus: Gpus, measured: Measured, fill: float) -> _Duration:
    """Returns a job's time if the responses that are not measured take `fill` of their limit."""
    stage, config = job.stage, job.stage.spec.config
    model = step_time.TimeModel(dims, config, job.placement, gpus)
    total = model.start_up()
    each: dict[str, float] = {}
    for (_, key), (evaluation, _) in stage.evaluations.items():
        if key not in each:
            earlier = measured.evaluation(stage, evaluation)
            batch = lengths.evaluation_batch(stage.spec, evaluation, fill, earlier)
            each[key] = model.rollout(batch) if evaluation.graded else model.held_out_loss(batch)
        total += each[key]
    if not is_rl(config):  # in RL, the next step needs the same weights
        total += model.sync() * len({at for at, _ in stage.evaluations})
    if stage.start == stage.end:
        return _Duration(total, None, "modelled")
    length, seconds = measured.response_length(config), measured.step_seconds(config, job.placement)
    step = seconds or model.step(lengths.training_batch(stage.spec, dims, fill, length)).total
    # Other checkpoints are written beside training.
    total += (stage.end - stage.start) * step + model.checkpoint() * (1 + (stage.start > 0))
    return _Duration(total, step, "measured" if seconds else "lengths" if length else "modelled")


def _simulate(scheduler: Scheduler, durations: Mapping[ScheduledJob, _Duration]) -> Spans:
    spans: Spans = {}
    running: list[tuple[float, int, ScheduledJob]] = []
    now, tie_breaker = 0.0, count()
    while scheduler.waiting or running:
        for job in chain.from_iterable(iter(scheduler.release, [])):
            job.placed = True
            spans[job] = now, now + durations[job].total
            heapq.heappush(running, (spans[job][1], next(tie_breaker), job))
        now, _, job = heapq.heappop(running)
        scheduler.finish(job, JobResult("done"))
    return spans


def _disk(spans: Spans, dims: Mapping[ScheduledJob, ModelDims]) -> dict[str, float]:
    """Returns the size of the checkpoints at the end, and the most that they take at one time.

    A running job has those that it keeps and the one that it writes. Its last stays whole while later jobs need it.
    """
    needed_until: dict[Stage, float] = defaultdict(float)
    for job, (_, end) in spans.items():
        for stage in (job.stage, *job.stage.after):
            needed_until[stage] = max(needed_until[stage], end)
    changes = []
    for job, (start, end) in spans.items():
        stage, config = job.stage, job.stage.spec.config
        if stage.start < stage.end:
            whole, keep = checkpoint_bytes(dims[job], config), config.checkpoint.keep
            kept = {"all": whole, "weights": FLOAT32 * trainable(dims[job], config), None: 0}[stage.kept]
            changes += [(start, whole * (keep + 1)), (end, -whole * keep), (needed_until[stage], kept - whole)]
    sizes = list(accumulate((change for _, change in sorted(changes)), initial=0))
    return {"disk_gb": sizes[-1] / GB, "peak_disk_gb": max(sizes) / GB}


def _row(job: ScheduledJob, duration: _Duration) -> dict[str, Any]:
    stage, size, runtime = job.stage, job.placement.size, job.placement.runtime
    config = stage.spec.config
    kind = f"{config.algorithm.name}{'+lora' * bool(config.lora.rank)} {config.dataset.name}"
    return {
        "trials": sorted(stage.trials),
        "steps": [stage.start, stage.end],
        "model": config.model.name,
        "kind": kind if stage.start < stage.end else "evaluation",
        "workers": size.workers,
        "gpus": size.gpus,
        "memory_gb": job.placement.memory / GB,
        "micro_batch_tokens": runtime.micro_batch_tokens,
        "cache_gb": runtime.cache_bytes / GB,
        "step_seconds": duration.step,
        "hours": duration.total / HOUR,
        "basis": duration.basis,
    }


def _kinds(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the jobs summed up by kind: `hours` and `memory_gb` are the most of one job."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in KIND)].append(row)
    kinds = []
    for key, own in sorted(groups.items()):
        steps = [row["steps"][1] - row["steps"][0] for row in own]
        training = sum(count * (row["step_seconds"] or 0) for count, row in zip(steps, own, strict=True))
        figures = {
            "jobs": len(own),
            "memory_gb": max(row["memory_gb"] for row in own),
            "step_seconds": training / sum(steps) if any(steps) else None,
            "hours": max(row["hours"] for row in own),
            "gpu_hours": sum(row["hours"] * row["gpus"] for row in own),
        }
        kinds.append(dict(zip(KIND, key, strict=True)) | figures)
    return kinds


def _assumptions(gpus: Gpus, jobs: Sequence[ScheduledJob]) -> list[str]:
    gpu, configs = gpus.model, [job.stage.spec.config for job in jobs]
    low, usual, _ = lengths.FILLS
    found = [
        f"{gpus}. Each GPU comes with {CPUS_PER_GPU} cores and {gpus.host_memory / GB:.0f} GB of host memory.",
        f"Responses that are not measured average {usual:.0%} of max_tokens (in SFT, of {lengths.TARGET_LIMIT:,}), and "
        f"the range is from {low:.1%} to all of it. Prompts have {lengths.PROMPT} tokens, and a benchmark or file of "
        f"unknown size {lengths.PROBLEMS:,} problems.",
        f"A GPU is as fast as an {gpu.name}: {gpu.matmul / 1e12:.0f} TFLOP/s, {gpu.bandwidth / 1e12:.1f} TB/s, "
        f"{gpu.link / 1e9:.0f} GB/s within a node and {step_time.NETWORK / 1e9:g} beyond. "
        f"The folder takes {step_time.DISK / 1e9:g} GB/s.",
        "Every sample has a gradient, grading keeps up, and no job fails. No GPU has been timed for the model.",
    ]
    if any(config.algorithm.dynamic_sampling for config in configs):
        found.append("Dynamic sampling fills each batch in one round. Each further round adds a rollout.")
    if not all(job.placement.size.gpus for job in jobs):
        found.append("Jobs with resources.gpus=0 are timed as if on a GPU, and will take far longer.")
    return found
