"""Chooses each job's cores, GPU share and ranks from its estimated memory."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from curricle.planning.hub import ModelInfo
from curricle.scheduling.resources import Cluster, JobResources
from curricle_datasets.core.errors import InputError
from curricle_trainers.models.memory import estimate
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import GPU_SHARES, TrialConfig

GB = 2**30
PROCESS_BYTES = GB
"""What a process takes beside its tensors: a CUDA context, or Python and its libraries."""
USABLE = 0.9
"""Of a share; the allocator fragments the rest."""
PROMPT_TOKENS = 1024
"""Assumed, since planning reads no tokenizer."""
LEAST_MICRO_BATCH = 128


@dataclass(frozen=True)
class Placement:
    size: JobResources
    runtime: Runtime
    memory: int
    """Estimated bytes for each rank."""
    engine_share: float = 0.0
    """The part of a card that a vLLM beside the trainer takes."""


def parse_gpus(text: str) -> tuple[int, int]:
    """`8x80GB` or `8` -> the count, and each card's bytes (0 if not given)."""
    match = re.fullmatch(
        r"(\d{1,5})(?:[x\N{MULTIPLICATION SIGN}](\d+\.?\d*)(?:gi?b?)?)?", text.lower().replace(" ", "")
    )
    if not match:
        raise InputError(f"--gpus {text}: expected a count and each card's memory, such as 8x80GB")
    return int(match[1]), int(float(match[2] or 0) * GB)


class Sizer:
    def __init__(self, cluster: Cluster, trials: int, card: str | None = None) -> None:
        """`trials` is how many the whole sweep has, so that a resumed run chooses as the first did."""
        self._cluster, self._trials, self._card = cluster, trials, card
        cards = {node.card: node.gpu_memory for node in cluster.nodes if node.card and node.gpus}
        self._larger = {
            name: Sizer(Cluster.of([node for node in cluster.nodes if node.card == name], True), trials, name)
            for name in sorted(cards, key=cards.__getitem__)
            if cards[name] > cluster.gpu_memory > 0 and len(cards) > 1
        }

    def place(self, config: TrialConfig, model: ModelInfo, engine: str, precision: str) -> Placement:
        """The smallest size in which the job should fit. Failing that, the largest, with what economies it needs.

        Where cards differ, it is sized for the smallest so that it runs on any, unless only a larger kind holds it.
        """
        options = [self._option(config, model, engine, precision, *shape) for shape in self._shapes(config)]
        # A share only helps if other trials can use the rest of the card.
        fair = min(1.0, self._cluster.gpus / self._trials)
        worthwhile = [p for p in options if 2 * p.size.gpus > fair] or options
        chosen = next((p for p in worthwhile if self.fits(p)), options[-1])
        for sizer in self._larger.values() if chosen.size.gpus and not self.fits(chosen) else ():
            with suppress(InputError):  # there are too few of them
                if sizer.fits(roomier := sizer.place(config, model, engine, precision)):
                    return roomier
        while chosen.size.gpus and self._cluster.gpu_memory and not self.fits(chosen):
            if not (leaner := self._reduce_memory(chosen, config, model)):
                break
            chosen = leaner
        return chosen

    def after_oom(self, old: Placement, config: TrialConfig, model: ModelInfo) -> Placement | None:
        """What to try after running out of memory: smaller micro-batches, then a larger share."""
        if old.size.card in self._larger:
            return self._larger[old.size.card].after_oom(old, config, model)
        if leaner := self._reduce_memory(old, config, model):
            return leaner
        shapes = [(1, 2 * old.size.gpus)] if 0 < old.size.gpus < 1 else self._shapes(config)
        larger = next((shape for shape in shapes if shape[1] > old.size.gpus), None)
        return larger and self._option(config, model, old.runtime.engine, old.runtime.precision, *larger)

    def fits(self, placement: Placement) -> bool:
        if placement.size.card in self._larger:
            return self._larger[placement.size.card].fits(placement)
        share, card = min(1.0, placement.size.gpus), self._cluster.gpu_memory
        return placement.memory <= USABLE * share * card if card else share == 1

    def _reduce_memory(self, old: Placement, config: TrialConfig, model: ModelInfo) -> Placement | None:
        runtime = old.runtime
        if runtime.micro_batch_tokens <= LEAST_MICRO_BATCH:
            return None
        tokens = max(LEAST_MICRO_BATCH, runtime.micro_batch_tokens // 4)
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
        memory, engine_share = self._memory(config, model, runtime, workers)
        size = JobResources(
            workers, asked.rollout_workers, asked.cpus or self._cpus(workers, gpus, memory), gpus, self._card
        )
        if size.cpus > cluster.cpus or size.gpus > cluster.gpus:
            raise InputError(
                f"resources: a job of {config.model.name} needs {size}, "
                f"and the cluster has {cluster.cpus} CPUs and {cluster.gpus} GPUs"
                + ". If it autoscales, say what it grows to with --cpus and --gpus"
                * cluster.attached
            )
        # A cluster that grows may get larger nodes.
        cores, sizes = max(bundle.get("CPU", 0) for bundle in size.bundles()), [node.cpus for node in cluster.nodes]
        if sum(sizes) >= cluster.cpus and cores > max(sizes):
            raise InputError(f"resources.cpus: a rank would need {cores:g} CPUs, and the largest node has {max(sizes)}")
        return Placement(size, runtime, memory, engine_share)

    def _memory(self, config: TrialConfig, model: ModelInfo, runtime: Runtime, workers: int) -> tuple[int, float]:
        """A rank's bytes, and the part of its card that a vLLM beside it takes."""
        limits, card = config.dataset.filter, self._cluster.gpu_memory
        parts = estimate(
            model.shape, config, runtime, workers, limits.max_prompt_tokens if limits.tokenizer else PROMPT_TOKENS
        )
        if runtime.engine != "vllm" or config.resources.rollout_workers:
            return parts.peak + PROCESS_BYTES, 0.0
        return parts.peak + 2 * PROCESS_BYTES, (
            parts.engine_weights + parts.cache + PROCESS_BYTES
        ) / card if card else 0.0

    def _shapes(self, config: TrialConfig) -> list[tuple[int, float]]:
        """The (ranks, GPUs) that the settings allow, smallest first."""
        asked, engines = config.resources, config.resources.rollout_workers
        if asked.gpus is not None or not self._cluster.gpus:
            gpus = asked.gpus or 0.0
            return [(asked.workers or max(1, int(gpus) - engines), gpus)]
        most = min(self._cluster.gpus - engines, asked.cpus or self._cluster.cpus)
        ranks = [asked.workers] if asked.workers else [2**i for i in range(max(1, most).bit_length())]
        shares = [(1, share) for share in GPU_SHARES] if ranks[0] == 1 and not engines else []
        return shares + [(count, float(count + engines)) for count in ranks]

    def _cpus(self, workers: int, gpus: float, memory: int) -> int:
        cluster = self._cluster
        if gpus:
            each = [node.cpus / node.gpus for node in cluster.nodes if node.gpus and node.cpus]
            per_card = min(each, default=cluster.cpus / max(1, cluster.gpus))
            return max(workers, min(cluster.cpus, int(min(gpus, workers) * per_card)))  # the ranks hold all the cores
        unknown = 1 if cluster.attached else cluster.cpus  # an autoscaler's nodes, before the first is there
        smallest = min((node.cpus for node in cluster.nodes if node.cpus), default=unknown)
        together = min(self._trials, cluster.cpus // workers, cluster.memory // (memory * workers))
        # Only cores are counted when jobs start, so each takes as large a part of them as it does of the memory.
        least = math.ceil(cluster.cpus * memory * workers / cluster.memory) if together else 0
        return max(workers, min(workers * smallest, max(least, cluster.cpus // max(1, together))))
