"""Gives each stage its model's pin and its place on the cluster."""

from collections import defaultdict
from importlib.util import find_spec

from curricle.cluster.messages import Cluster
from curricle.folder.pins import Pin, settle
from curricle.folder.records import Folder
from curricle.hub import ModelError, ModelInfo
from curricle.planning import Sweep
from curricle.scheduler import Scheduler, Task
from curricle.sizing import Placement, Sizer
from curricle.stages import Stage
from curricle.ways import ways_of
from curricle_trainers.settings import Config, Model


def assign(
    folder: Folder, sweep: Sweep, stages: list[Stage], cluster: Cluster
) -> tuple[Scheduler, dict[str, set[str]]]:
    """A scheduler of the stages that can run, and the trials whose model cannot be had, by cause."""
    by_model, unavailable = defaultdict(list), {}
    for stage in stages:
        by_model[stage.recipe.config.model].append(stage)
    workers = [n for n in cluster.nodes if n.gpus] or [n for n in cluster.nodes if n.cpus and not cluster.gpus]
    # With no such node yet, this machine stands for those that an autoscaler will add.
    vllm = all(node.vllm for node in workers) if workers else find_spec("vllm") is not None
    models: dict[Model, tuple[Pin, ModelInfo]] = {}
    for model, own in by_model.items():
        configs = [recipe.config for stage in own for recipe in stage.recipes.values()]
        gpus = any(cluster.gpus if c.resources.gpus is None else c.resources.gpus for c in configs)
        try:
            models[model] = settle(folder, configs, sweep.source.model_path(model.name), gpus, vllm)
        except ModelError as error:
            unavailable[str(error)] = {id for stage in own for id in stage.trials}
    sizer = Sizer(cluster, len(sweep.trials))

    def place(config: Config) -> Placement:
        pin, info = models[config.model]
        return sizer.place(config, info, pin.engine, pin.precision)

    def relieve(task: Task) -> Placement | None:
        config = task.stage.recipe.config
        return sizer.relieve(task.placement, config, models[config.model][1])

    tasks = [Task.of(s, ways_of(s, place), sizer.fits) for s in stages if s.recipe.config.model in models]
    return Scheduler(tasks, cluster, relieve, sweep.source.max_concurrent), unavailable
