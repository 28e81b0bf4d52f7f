"""The actors of a job, placed in its bundles."""

import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from curricle.cluster.protocol import ClusterSetup, JobRequest
from curricle.cluster.rollout_worker import RolloutWorker
from curricle.cluster.train_worker import TrainWorker
from curricle.scheduling.resources import JobResources
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.runtime import Runtime
from curricle_trainers.storage import layout


def _spawn(kind: type, bundle: int, resources: dict[str, float], *arguments: object, **options: object) -> Any:
    strategy = PlacementGroupSchedulingStrategy(ray.util.get_current_placement_group(), bundle)
    amounts = {"num_cpus": resources.get("CPU", 0), "num_gpus": resources.get("GPU", 0)}
    return ray.remote(kind).options(scheduling_strategy=strategy, **amounts, **options).remote(*arguments)


def _rank_bundles(size: JobResources, attached: bool) -> list[int]:
    """Returns each rank's bundle. Consecutive ranks shard a network between them, so those of a node are together."""
    if not attached or size.one_node or size.workers == 1:
        return list(range(size.workers))
    nodes = ray.util.placement_group_table(ray.util.get_current_placement_group())["bundles_to_node_id"]
    own = [nodes[bundle] for bundle in range(size.workers)]
    return sorted(range(size.workers), key=lambda bundle: (-own.count(own[bundle]), own.index(own[bundle])))


class WorkerGroup:
    """The FSDP ranks and rollout workers of one placement group. They serve one job after another."""

    def __init__(self, size: JobResources, setup: ClusterSetup) -> None:
        self.size, self._setup = size, setup
        bundles = size.bundles()
        self._bundles = _rank_bundles(size, bool(setup.address))
        self.ranks = [
            _spawn(TrainWorker, bundle, bundles[bundle], i, size, setup, max_concurrency=2)
            for i, bundle in enumerate(self._bundles)
        ]
        # torch's TCP store asks DNS about every peer, so ranks on a private Ray meet in a file of its home.
        self._rendezvous = f"file://{Path.home()}/rendezvous-{uuid.uuid4().hex}"
        if setup.address and size.workers > 1:
            self._rendezvous = self.ranks[0].rendezvous_address.remote()
        self._engines: list[Any] = []
        self._engine_runtime: Runtime | None = None

    def start(self, request: JobRequest) -> list[Any]:
        """Starts a job, and returns each rank's future `JobResult`."""
        ray.get([rank.reset.remote() for rank in self.ranks], timeout=max(request.stall_seconds, 120))
        runtime = replace(request.job.runtime, offload=(), shard_ranks=0)  # only the trainer reads these
        if ENGINES[runtime.engine].batch_tokens:  # it ignores these, so they are no reason to start it again
            runtime = replace(runtime, micro_batch_tokens=0, gradient_checkpointing=False)
        if self._engine_runtime != runtime:
            self._replace_engines(runtime)
        begun = [
            engine.begin.remote(layout.process_log_path(request.log, f"engine{i}"))
            for i, engine in enumerate(self._engines)
        ]
        return [
            rank.run.remote(
                request, self._rendezvous, self._engines[i :: len(self.ranks)] if self._engines else None, begun
            )
            for i, rank in enumerate(self.ranks)
        ]

    def kill(self) -> None:
        """Ends every actor at once."""
        for actor in (*self.ranks, *self._engines):
            ray.kill(actor)

    def _replace_engines(self, runtime: Runtime) -> None:
        size, common = self.size, (self.size, self._setup, runtime)
        for engine in self._engines:
            ray.kill(engine)
        self._engines, self._engine_runtime = [], runtime
        if size.rollout_workers and size.gpus:
            bundles = range(size.workers, size.workers + size.rollout_workers)
            self._engines = [_spawn(RolloutWorker, i, {"GPU": 1}, *common, None) for i in bundles]
        elif size.rollout_workers or ENGINES[runtime.engine].own_process:
            beside = [i % size.workers for i in range(size.rollout_workers or size.workers)]
            self._engines = [
                _spawn(RolloutWorker, self._bundles[i], {}, *common, self.ranks[i].visible_gpus.remote())
                for i in beside
            ]
