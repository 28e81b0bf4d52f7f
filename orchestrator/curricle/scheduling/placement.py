"""Turns stages into scheduled jobs, each with its model's pin and its size on the cluster."""

from collections import defaultdict

from curricle.folder.pins import Pin, resolve_pin
from curricle.folder.records import Folder
from curricle.planning.hub import ModelError, ModelInfo
from curricle.planning.planner import Sweep
from curricle.planning.stages import Stage
from curricle.scheduling.fallbacks import ways_of
from curricle.scheduling.resources import Cluster
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle.scheduling.sizing import Placement, Sizer
from curricle_trainers.engines.base import ENGINES, installed_engines
from curricle_trainers.models.sizes import count_together
from curricle_trainers.settings import ModelConfig, TrialConfig


def assign(
    folder: Folder, sweep: Sweep, stages: list[Stage], cluster: Cluster
) -> tuple[Scheduler, dict[str, set[str]]]:
    """Returns a scheduler of the stages that can run, and the trials whose model cannot be had, by cause."""
    by_model = defaultdict(list)
    unavailable = {}
    for stage in stages:
        by_model[stage.spec.config.model].append(stage)
    installed = engines_on(cluster)
    models: dict[ModelConfig, tuple[Pin, ModelInfo]] = {}
    for model, own in by_model.items():
        configs = [spec.config for stage in own for spec in stage.specs.values()]
        gpus = any(cluster.gpus if c.resources.gpus is None else c.resources.gpus for c in configs)
        try:
            models[model] = resolve_pin(folder, configs, sweep.source.model_path(model.name), gpus, installed)
        except ModelError as error:
            unavailable[str(error)] = {id for stage in own for id in stage.trials}
    count_together(info.config for _, info in models.values())
    for model, (_, info) in list(models.items()):
        try:
            _ = info.shape
        except ModelError as error:
            unavailable[str(error)] = {id for stage in by_model[model] for id in stage.trials}
            del models[model]
    sizer = Sizer(cluster, len(sweep.trials))

    def place(config: TrialConfig) -> Placement:
        pin, info = models[config.model]
        return sizer.place(config, info, pin.engine, pin.precision)

    def after_oom(job: ScheduledJob) -> Placement | None:
        assert job.way
        config = job.way.sized_as
        return sizer.after_oom(job.placement, config, models[config.model][1])

    def awake(job: ScheduledJob) -> Placement:
        assert job.way
        config = job.way.sized_as
        resources = config.resources.model_copy(update={"turn_off": (*config.resources.turn_off, "sleep")})
        return place(config.model_copy(update={"resources": resources}))

    jobs = [ScheduledJob.of(s, ways_of(s, place), sizer.fits) for s in stages if s.spec.config.model in models]
    return Scheduler(jobs, cluster, after_oom, sweep.source.max_concurrent, awake), unavailable


def engines_on(cluster: Cluster) -> frozenset[str]:
    """Returns the rollout engines that every node that takes jobs can start."""
    workers = [n for n in cluster.nodes if n.gpus] or [n for n in cluster.nodes if n.cpus and not cluster.gpus]
    if not workers:  # this machine stands for the nodes that an autoscaler will add
        return installed_engines()
    return frozenset(
        name for name in ENGINES.versions if not ENGINES[name].package or all(name in node.engines for node in workers)
    )
