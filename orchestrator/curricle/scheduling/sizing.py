"""Chooses each job's cores, fraction of a GPU, ranks and nodes from its estimated memory."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from curricle.planning.hub import ModelInfo
from curricle.scheduling.fitting import ROOMY, TIGHT, USABLE_FRACTION, Fitter, Floor
from curricle.scheduling.resources import Cluster, JobResources, Node
from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import GPU_SHARES, TrialConfig
from curricle_trainers.trial.normalize import trains

GB = 2**30
UNSEEN_NODE_GPUS = 8
"""The GPUs assumed for the nodes that an autoscaler has yet to add."""


@dataclass(frozen=True)
class Placement:
    """What a job takes of the cluster, and how it computes within that."""

    size: JobResources
    runtime: Runtime
    memory: int
    """Estimated bytes for each rank: of its GPU, or of the host if it has none."""
    engine_fraction: float = 0.0
    """The fraction of a rank's GPU that an engine's process beside it holds while the trainer runs."""
    host_memory: int = 0
    """Estimated bytes of host memory for the whole job."""


class _Shape(NamedTuple):
    """A job's ranks and GPUs, and how many of the ranks share a copy of a network if not all do."""

    workers: int
    gpus: float
    shard_ranks: int = 0


class Sizer:
    """Chooses the placements of a sweep's jobs on one cluster."""

    def __init__(self, cluster: Cluster, trials: int, gpu_kind: str | None = None) -> None:
        """`trials` is how many the whole sweep has, so that a resumed run chooses as the first did."""
        self._cluster, self._trials, self._gpu_kind = cluster, trials, gpu_kind
        self._nodes = [node for node in cluster.nodes if node.gpus and node.cpus]
        if not (self._nodes or cluster.attached):
            self._nodes = [Node("", cluster.cpus, cluster.memory, cluster.gpus)]
        elif cluster.per_node and not self._nodes:
            self._nodes = [Node("", cluster.cpus * cluster.per_node // cluster.gpus, sys.maxsize, cluster.per_node)]
        self._node_gpus = min(cluster.gpus, max((node.gpus for node in self._nodes), default=UNSEEN_NODE_GPUS))
        memory_of = {node.gpu_kind: node.gpu_memory for node in cluster.nodes if node.gpu_kind and node.gpus}
        self._larger = {
            name: Sizer(Cluster.of([node for node in cluster.nodes if node.gpu_kind == name], True), trials, name)
            for name in sorted(memory_of, key=memory_of.__getitem__)
            if memory_of[name] > cluster.gpu_memory > 0 and len(memory_of) > 1
        }

    def place(self, config: TrialConfig, model: ModelInfo, engine: str, precision: str) -> Placement:
        """Returns the smallest placement in which the job runs at full speed, or else the first in which it fits.

        If there is none, it returns the one that takes the least memory. Where GPUs differ, a job is sized for the
        smallest so that it runs on any, unless only a larger kind holds it on one node with nothing offloaded.
        """
        shapes = self._shapes(config)
        settled = {"revision": model.revision, "engine": engine, "precision": precision}
        base = Runtime.of(config, model.path, "cuda" if shapes[0].gpus else "cpu", **settled)
        if not (shapes[0].gpus and self._cluster.gpu_memory):
            shape = next((shape for shape in shapes if shape.gpus >= 1), shapes[0])
            return self._placement(*self._on(shape, config, model, base))
        chosen = self._best(shapes, config, model, base)
        for sizer in self._larger.values():
            if self._cost(chosen):
                with suppress(InputError):  # there are too few of them
                    chosen = min(chosen, sizer.place(config, model, engine, precision), key=self._cost)
        return chosen

    def after_oom(self, old: Placement, config: TrialConfig, model: ModelInfo) -> Placement | None:
        """Returns what to try after running out of memory: a leaner runtime, offload, more GPU, and then None."""
        if old.size.card in self._larger:
            return self._larger[old.size.card].after_oom(old, config, model)
        size, runtime = old.size, old.runtime
        fitter = Fitter(config, model.shape, size, self._cluster.gpu_memory)
        if leaner := fitter.leaner(runtime):
            return self._placement(fitter, leaner)
        if 0 < size.gpus < 1:
            return self._placement(*self._on(_Shape(1, 2 * size.gpus), config, model, runtime))
        more = (
            self._on(shape, config, model, runtime)
            for shape in self._shapes(config)
            if (shape.gpus, -shape.shard_ranks) > (size.gpus, -runtime.shard_ranks)
        )
        options = [
            self._placement(*each) for each in (*more, *((fitter, own) for own in fitter.offloads(runtime)[:0:-1]))
        ]
        saving = [each for each in options if each.memory < fitter.device_bytes(runtime) and self._fits_host(each)]
        return min(
            saving, key=lambda each: (self._spans_nodes(each), each.runtime.offload != runtime.offload), default=None
        )

    def fits(self, placement: Placement) -> bool:
        """Returns whether a job should fit its GPUs and their hosts. If a GPU's memory is unknown, a whole one does."""
        if placement.size.card in self._larger:
            return self._larger[placement.size.card].fits(placement)
        fraction, gpu_memory = min(1.0, placement.size.gpus), self._cluster.gpu_memory
        on_gpu = placement.memory <= USABLE_FRACTION * fraction * gpu_memory if gpu_memory else fraction == 1
        return on_gpu and self._fits_host(placement)

    def _best(self, shapes: list[_Shape], config: TrialConfig, model: ModelInfo, base: Runtime) -> Placement:
        short_of_host = None
        for shape, floor in self._attempts(shapes):
            fitter, runtime = self._on(shape, config, model, base)
            for option in [runtime] if floor is ROOMY else fitter.offloads(runtime):
                if not (fast := fitter.fastest(floor, option)):
                    continue
                recomputes = fast.gradient_checkpointing and not config.train.gradient_checkpointing
                if recomputes and shape.gpus < 1 and shape != shapes[-1]:  # sharing a GPU is not worth computing twice
                    continue
                placement = self._placement(fitter, fast)
                if self._fits_host(placement):
                    return self._widened(placement, shapes, config, model, base)
                if fast.offload == base.offload:
                    short_of_host = short_of_host or placement
        if short_of_host:  # no cut on the GPU would help it
            return short_of_host
        fitter, runtime = self._on(shapes[-1], config, model, base)
        plain, *offloading = (self._placement(fitter, fitter.at(TIGHT[-1], own)) for own in fitter.offloads(runtime))
        return min([plain, *filter(self._fits_host, offloading)], key=lambda each: each.memory)

    def _attempts(self, shapes: list[_Shape]) -> Iterator[tuple[_Shape, Floor]]:
        """Yields shapes and floors in order of preference. Every economy on one node comes before a second node."""
        # A fraction only helps if other trials can use the rest of the GPU.
        fair = min(1.0, self._cluster.gpus / self._trials)
        worthwhile = [shape for shape in shapes if 2 * shape.gpus > fair] or shapes
        near = [shape for shape in worthwhile if shape.gpus <= self._node_gpus]
        yield from ((shape, ROOMY) for shape in near)
        yield from ((shape, floor) for shape in near[-1:] for floor in TIGHT)
        yield from ((shape, floor) for shape in worthwhile[len(near) :] for floor in (ROOMY, *TIGHT))

    def _widened(
        self, placement: Placement, shapes: list[_Shape], config: TrialConfig, model: ModelInfo, base: Runtime
    ) -> Placement:
        """Returns a sharded job on more GPUs of its node, if no other trial could use them."""
        spare = min(self._node_gpus, self._cluster.gpus / self._trials)
        wider = [shape for shape in shapes if 1 < placement.size.workers < shape.workers and shape.gpus <= spare]
        if wider:
            fitter, runtime = self._on(wider[-1], config, model, base)
            if (fast := fitter.fastest(ROOMY, runtime)) and self._fits_host(wide := self._placement(fitter, fast)):
                return wide
        return placement

    def _cost(self, placement: Placement) -> int:
        """Returns 0 for a placement that gives up nothing, and more the more it does."""
        return 4 * (not self.fits(placement)) + 2 * self._spans_nodes(placement) + bool(placement.runtime.offload)

    def _spans_nodes(self, placement: Placement) -> bool:
        return placement.size.gpus > 1 and not placement.size.one_node

    def _fits_host(self, placement: Placement) -> bool:
        """Returns whether some node has the host memory for as many of the job's GPUs as it could hold."""
        gpus = placement.size.gpus
        nodes = [node for node in self._nodes if node.gpus >= gpus or not placement.size.one_node]
        return not nodes or any(placement.host_memory * min(gpus, node.gpus) <= node.memory * gpus for node in nodes)

    def _shapes(self, config: TrialConfig) -> list[_Shape]:
        """Returns the shapes that the settings allow, from the smallest."""
        asked, engines = config.resources, config.resources.rollout_workers
        if asked.gpus is not None or not self._cluster.gpus:
            gpus = asked.gpus or 0.0
            return self._layouts(asked.workers or max(1, int(gpus) - engines), gpus)
        if asked.workers:
            shapes = self._layouts(asked.workers, float(asked.workers + engines))
        else:  # copies would save no memory, so these are sharded over all their ranks
            node, most = (
                max(1, self._node_gpus),
                max(1, min(self._cluster.gpus - engines, asked.cpus or self._cluster.cpus)),
            )
            counts = {2**i for i in range(most.bit_length())} | {count for count in range(1, node) if node % count == 0}
            counts |= {node - engines, *range(node, most, node), most}
            shapes = [_Shape(count, float(count + engines)) for count in sorted(counts) if 0 < count <= most]
        return [_Shape(1, fraction) for fraction in GPU_SHARES if shapes[0].gpus == 1] + shapes

    def _layouts(self, workers: int, gpus: float) -> list[_Shape]:
        """Returns the ways to shard over some ranks. Beyond a node, the first has a copy on each node."""
        within = math.gcd(workers, *(node.gpus for node in self._nodes), 0 if self._nodes else self._node_gpus)
        copies = [_Shape(workers, gpus, within)] if gpus and workers > self._node_gpus and within > 1 else []
        return [*copies, _Shape(workers, gpus)]

    def _on(self, shape: _Shape, config: TrialConfig, model: ModelInfo, runtime: Runtime) -> tuple[Fitter, Runtime]:
        """Returns the fitter of a shape, and the runtime with what follows from that shape."""
        engines = config.resources.rollout_workers
        size = JobResources(shape.workers, engines, shape.workers, shape.gpus, self._gpu_kind)
        traits = ENGINES[runtime.engine]
        may_sleep = traits.sleeps and traits.own_process and "sleep" not in runtime.turned_off
        sleeps = may_sleep and shape.gpus >= 1 and not engines and trains(config)
        runtime = replace(runtime, engine_sleeps=sleeps, shard_ranks=shape.shard_ranks)
        return Fitter(config, model.shape, size, self._cluster.gpu_memory), runtime

    def _placement(self, fitter: Fitter, runtime: Runtime) -> Placement:
        """Returns the placement with its cores. Raises InputError if the cluster is too small for it."""
        cluster, config, host = self._cluster, fitter.config, fitter.host_bytes(runtime)
        workers, gpus = fitter.size.workers, fitter.size.gpus
        cpus = config.resources.cpus or (self._cpus_beside(fitter.size, host) if gpus else self._cpus(workers, host))
        one_node = gpus > 1 and any(node.gpus >= gpus and node.cpus >= cpus for node in self._nodes)
        size = replace(fitter.size, cpus=cpus, one_node=one_node)
        if size.cpus > cluster.cpus or size.gpus > cluster.gpus:
            remedy = ". If it autoscales, say what it grows to with --cpus and --gpus" if cluster.attached else ""
            raise InputError(
                f"resources: a job of {config.model.name} needs {size}, "
                f"and the cluster has {cluster.cpus} CPUs and {cluster.gpus} GPUs{remedy}"
            )
        # A cluster that grows may get larger nodes.
        cores = max(bundle.get("CPU", 0) for bundle in size.bundles())
        sizes = [node.cpus for node in cluster.nodes]
        if sum(sizes) >= cluster.cpus and cores > max(sizes):
            raise InputError(f"resources.cpus: a rank would need {cores:g} CPUs, and the largest node has {max(sizes)}")
        return Placement(size, runtime, fitter.device_bytes(runtime), fitter.engine_fraction(runtime), host)

    def _cpus_beside(self, size: JobResources, host_memory: int) -> int:
        """Returns a GPU job's cores: its GPUs' part of a node's, or its host memory's part if that is larger."""
        cluster, nodes = self._cluster, self._nodes
        per_gpu = min((node.cpus / max(1, node.gpus) for node in nodes), default=cluster.cpus / max(1, cluster.gpus))
        cpus = int(min(size.gpus, size.workers) * per_gpu)  # the ranks hold all the cores
        # Only cores and GPUs are counted when jobs start. A job over several nodes has them to itself.
        if hosts := [node for node in nodes if node.gpus >= size.gpus and node.memory >= host_memory]:
            for_memory = max(math.ceil(node.cpus * host_memory / node.memory) for node in hosts)
            cpus = max(cpus, min(for_memory, *(node.cpus for node in hosts)))
        return max(size.workers, min(cluster.cpus, cpus))

    def _cpus(self, workers: int, memory: int) -> int:
        """Returns the cores of a job with no GPU, which takes `memory` bytes in all."""
        cluster = self._cluster
        unknown = 1 if cluster.attached else cluster.cpus  # an autoscaler's nodes, before the first is there
        smallest = min((node.cpus for node in cluster.nodes if node.cpus), default=unknown)
        together = min(self._trials, cluster.cpus // workers, cluster.memory // memory)
        # Only cores are counted when jobs start, so each takes as large a part of them as it does of the memory.
        least = math.ceil(cluster.cpus * memory / cluster.memory) if together else 0
        return max(workers, min(workers * smallest, max(least, cluster.cpus // max(1, together))))
