"""Chooses each job's cores, fraction of a GPU and ranks from its estimated memory."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from curricle.planning.hub import ModelInfo
from curricle.scheduling.resources import Cluster, JobResources
from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.models.memory import estimate
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import GPU_SHARES, TrialConfig

GB = 2**30
PROCESS_BYTES = GB
"""What a process takes beside its tensors: a CUDA context, or Python and its libraries."""
USABLE_FRACTION = 0.9
"""How much of its GPU memory a job can fill. The allocator fragments the rest."""
PROMPT_TOKENS = 1024
"""The length assumed for a prompt, since planning reads no tokenizer."""
MIN_MICRO_BATCH_TOKENS = 128


@dataclass(frozen=True)
class Placement:
    """What a job takes of the cluster, and how it computes within that."""

    size: JobResources
    runtime: Runtime
    memory: int
    """Estimated bytes for each rank."""
    engine_fraction: float = 0.0
    """The fraction of a rank's GPU that an engine's process beside it takes."""


def parse_gpus(text: str) -> tuple[int, int]:
    """Returns the count in a text such as `8x80GB` or `8`, and each GPU's bytes (0 if not stated)."""
    match = re.fullmatch(
        r"(\d{1,5})(?:[x\N{MULTIPLICATION SIGN}](\d+\.?\d*)(?:gi?b?)?)?", text.lower().replace(" ", "")
    )
    if not match:
        raise InputError(f"--gpus {text}: expected a count and each GPU's memory, such as 8x80GB")
    return int(match[1]), int(float(match[2] or 0) * GB)


class Sizer:
    """Chooses the placements of a sweep's jobs on one cluster."""

    def __init__(self, cluster: Cluster, trials: int, gpu_kind: str | None = None) -> None:
        """`trials` is how many the whole sweep has, so that a resumed run chooses as the first did."""
        self._cluster, self._trials, self._gpu_kind = cluster, trials, gpu_kind
        memory_of = {node.gpu_kind: node.gpu_memory for node in cluster.nodes if node.gpu_kind and node.gpus}
        self._larger = {
            name: Sizer(Cluster.of([node for node in cluster.nodes if node.gpu_kind == name], True), trials, name)
            for name in sorted(memory_of, key=memory_of.__getitem__)
            if memory_of[name] > cluster.gpu_memory > 0 and len(memory_of) > 1
        }

    def place(self, config: TrialConfig, model: ModelInfo, engine: str, precision: str) -> Placement:
        """Returns the smallest placement in which the job should fit, or else the largest with less memory in use.

        Where GPUs differ, it is sized for the smallest so that it runs on any, unless only a larger kind holds it.
        """
        options = [self._option(config, model, engine, precision, *shape) for shape in self._shapes(config)]
        # A fraction only helps if other trials can use the rest of the GPU.
        fair = min(1.0, self._cluster.gpus / self._trials)
        worthwhile = [p for p in options if 2 * p.size.gpus > fair] or options
        chosen = next((p for p in worthwhile if self.fits(p)), options[-1])
        if chosen.size.gpus and not self.fits(chosen):
            for sizer in self._larger.values():
                with suppress(InputError):  # there are too few of them
                    roomier = sizer.place(config, model, engine, precision)
                    if sizer.fits(roomier):
                        return roomier
        while chosen.size.gpus and self._cluster.gpu_memory and not self.fits(chosen):
            if not (leaner := self._reduce_memory(chosen, config, model)):
                break
            chosen = leaner
        return chosen

    def after_oom(self, old: Placement, config: TrialConfig, model: ModelInfo) -> Placement | None:
        """Returns what to try after running out of memory: smaller micro-batches, then more GPU, then None."""
        if old.size.card in self._larger:
            return self._larger[old.size.card].after_oom(old, config, model)
        if leaner := self._reduce_memory(old, config, model):
            return leaner
        shapes = [(1, 2 * old.size.gpus)] if 0 < old.size.gpus < 1 else self._shapes(config)
        larger = next((shape for shape in shapes if shape[1] > old.size.gpus), None)
        return larger and self._option(config, model, old.runtime.engine, old.runtime.precision, *larger)

    def fits(self, placement: Placement) -> bool:
        """Returns whether a job should fit its GPUs. If their memory is unknown, only whole ones are trusted."""
        if placement.size.card in self._larger:
            return self._larger[placement.size.card].fits(placement)
        fraction, gpu_memory = min(1.0, placement.size.gpus), self._cluster.gpu_memory
        return placement.memory <= USABLE_FRACTION * fraction * gpu_memory if gpu_memory else fraction == 1

    def _reduce_memory(self, old: Placement, config: TrialConfig, model: ModelInfo) -> Placement | None:
        runtime = old.runtime
        if runtime.micro_batch_tokens <= MIN_MICRO_BATCH_TOKENS:
            return None
        tokens = max(MIN_MICRO_BATCH_TOKENS, runtime.micro_batch_tokens // 4)
        cache = runtime.cache_bytes if config.rollout.cache_gb else runtime.cache_bytes * 3 // 5
        leaner = replace(runtime, micro_batch_tokens=tokens, gradient_checkpointing=True, cache_bytes=cache)
        return Placement(old.size, leaner, *self._memory(config, model, leaner, old.size.workers))

    def _option(
        self, config: TrialConfig, model: ModelInfo, engine: str, precision: str, workers: int, gpus: float
    ) -> Placement:
        cluster, asked = self._cluster, config.resources
        settled = {"revision": model.revision, "engine": engine, "precision": precision}
        runtime = Runtime.of(config, model.path, "cuda" if gpus else "cpu", **settled)
        if gpus and cluster.gpu_memory and not config.rollout.cache_gb:
            part = 0.5 if asked.rollout_workers else 0.25
            runtime = replace(runtime, cache_bytes=int(part * min(1.0, gpus) * cluster.gpu_memory))
        memory, engine_fraction = self._memory(config, model, runtime, workers)
        size = JobResources(
            workers, asked.rollout_workers, asked.cpus or self._cpus(workers, gpus, memory), gpus, self._gpu_kind
        )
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
        return Placement(size, runtime, memory, engine_fraction)

    def _memory(self, config: TrialConfig, model: ModelInfo, runtime: Runtime, workers: int) -> tuple[int, float]:
        """Returns a rank's bytes, and the fraction of its GPU that an engine's process beside it takes."""
        limits, gpu_memory = config.dataset.filter, self._cluster.gpu_memory
        parts = estimate(
            model.shape, config, runtime, workers, limits.max_prompt_tokens if limits.tokenizer else PROMPT_TOKENS
        )
        if not ENGINES[runtime.engine].own_process or config.resources.rollout_workers:
            return parts.peak + PROCESS_BYTES, 0.0
        engine_bytes = parts.engine_weights + parts.cache + PROCESS_BYTES
        return parts.peak + 2 * PROCESS_BYTES, engine_bytes / gpu_memory if gpu_memory else 0.0

    def _shapes(self, config: TrialConfig) -> list[tuple[int, float]]:
        """Returns the (ranks, GPUs) that the settings allow, smallest first."""
        asked, engines = config.resources, config.resources.rollout_workers
        if asked.gpus is not None or not self._cluster.gpus:
            gpus = asked.gpus or 0.0
            return [(asked.workers or max(1, int(gpus) - engines), gpus)]
        most = min(self._cluster.gpus - engines, asked.cpus or self._cluster.cpus)
        ranks = [asked.workers] if asked.workers else [2**i for i in range(max(1, most).bit_length())]
        fractional = [(1, fraction) for fraction in GPU_SHARES] if ranks[0] == 1 and not engines else []
        return fractional + [(count, float(count + engines)) for count in ranks]

    def _cpus(self, workers: int, gpus: float, memory: int) -> int:
        cluster = self._cluster
        if gpus:
            each = [node.cpus / node.gpus for node in cluster.nodes if node.gpus and node.cpus]
            per_gpu = min(each, default=cluster.cpus / max(1, cluster.gpus))
            return max(workers, min(cluster.cpus, int(min(gpus, workers) * per_gpu)))  # the ranks hold all the cores
        unknown = 1 if cluster.attached else cluster.cpus  # an autoscaler's nodes, before the first is there
        smallest = min((node.cpus for node in cluster.nodes if node.cpus), default=unknown)
        together = min(self._trials, cluster.cpus // workers, cluster.memory // (memory * workers))
        # Only cores are counted when jobs start, so each takes as large a part of them as it does of the memory.
        least = math.ceil(cluster.cpus * memory * workers / cluster.memory) if together else 0
        return max(workers, min(workers * smallest, max(least, cluster.cpus // max(1, together))))
