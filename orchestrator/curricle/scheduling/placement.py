"""Gives each stage its model's pin and its place on the cluster."""

from collections import defaultdict
from importlib.util import find_spec

from curricle.folder.pins import Pin, resolve_pin
from curricle.folder.records import Folder
from curricle.planning.hub import ModelError, ModelInfo
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage
from curricle.scheduling.fallbacks import ways_of
from curricle.scheduling.resources import Cluster
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle.scheduling.sizing import Placement, Sizer
from curricle_trainers.settings import ModelConfig, TrialConfig


def assign(
    folder: Folder, sweep: Sweep, stages: list[Stage], cluster: Cluster
) -> tuple[Scheduler, dict[str, set[str]]]:
    """A scheduler of the stages that can run, and the trials whose model cannot be had, by cause."""
    by_model, unavailable = defaultdict(list), {}
    for stage in stages:
        by_model[stage.spec.config.model].append(stage)
    workers = [n for n in cluster.nodes if n.gpus] or [n for n in cluster.nodes if n.cpus and not cluster.gpus]
    # With no such node yet, this machine stands for those that an autoscaler will add.
    vllm = all(node.vllm for node in workers) if workers else find_spec("vllm") is not None
    models: dict[ModelConfig, tuple[Pin, ModelInfo]] = {}
    for model, own in by_model.items():
        configs = [spec.config for stage in own for spec in stage.specs.values()]
        gpus = any(cluster.gpus if c.resources.gpus is None else c.resources.gpus for c in configs)
        try:
            models[model] = resolve_pin(folder, configs, sweep.source.model_path(model.name), gpus, vllm)
        except ModelError as error:
            unavailable[str(error)] = {id for stage in own for id in stage.trials}
    sizer = Sizer(cluster, len(sweep.trials))

    def place(config: TrialConfig) -> Placement:
        pin, info = models[config.model]
        return sizer.place(config, info, pin.engine, pin.precision)

    def after_oom(task: ScheduledJob) -> Placement | None:
        config = task.stage.spec.config
        return sizer.after_oom(task.placement, config, models[config.model][1])

    tasks = [ScheduledJob.of(s, ways_of(s, place), sizer.fits) for s in stages if s.spec.config.model in models]
    return Scheduler(tasks, cluster, after_oom, sweep.source.max_concurrent), unavailable
