"""Fits a job into the memory of given GPUs: its micro-batches, gradient checkpointing, KV cache and offload.

Only what the job's settings leave unset is chosen.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from curricle.scheduling.resources import CONTEXT_BYTES, JobResources
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.models import memory
from curricle_trainers.models.dimensions import ModelDims
from curricle_trainers.runtime import MAX_ROWS, Runtime
from curricle_trainers.settings import Offloaded, TrialConfig
from curricle_trainers.trial.normalize import trains

PROCESS_BYTES = 2**30
"""What Python and its libraries take in a process of a CPU job."""
HOST_PROCESS_BYTES = 3 * 2**30
"""The host memory of a process that has CUDA's libraries loaded too."""
ENGINE_PROCESS_BYTES = CONTEXT_BYTES + 2**30
"""What an engine's own process keeps of a GPU even while it sleeps: its context and its CUDA graphs."""
USABLE_FRACTION = 0.9
"""How much of its GPU memory a job can fill. The allocator fragments the rest."""
PROMPT_TOKENS = 1024
"""The length assumed for a prompt that no setting limits, since planning reads no tokenizer."""
MICRO_BATCH_TOKENS = (16384, 12288, 8192, 6144, 4096, 2048, 1024, 512, 256)
"""The sizes among which a micro-batch is chosen."""
FULL_SPEED_TOKENS = 4096
"""The smallest micro-batch that keeps a GPU busy while FSDP gathers the next layer."""
FEWEST_ROWS = 2
"""The smallest cache holds the longest sequence this many times, since a prompt may be longer than assumed."""
CACHE_STEP = 2**28
OFFLOADS: tuple[tuple[Offloaded, ...], ...] = ((), ("reference",), ("optimizer",), ("optimizer", "reference"))
"""What can be offloaded, from the least to the most."""


class Floor(NamedTuple):
    """The least with which a job is to run."""

    tokens: int
    """In a micro-batch."""
    cache: float
    """The KV cache's fraction of the job's GPU memory."""


ROOMY = Floor(FULL_SPEED_TOKENS, 0.25)
TIGHT = (Floor(FULL_SPEED_TOKENS, 0.1), Floor(0, 0.1), Floor(0, 0.0))
"""The floors for a job that is not roomy on any GPUs, from the highest."""


@dataclass(frozen=True)
class Fitter:
    """Estimates and chooses a job's runtime for one size."""

    config: TrialConfig
    dims: ModelDims
    size: JobResources
    gpu_memory: int
    """A whole GPU's bytes, or 0 if they are unknown."""

    def device_bytes(self, runtime: Runtime) -> int:
        """Returns the most bytes that the job takes of any one GPU, or of the host for each rank of a CPU job."""
        peak, beside = self._estimate(runtime).peak, self._engine_beside(runtime)
        if not self.size.gpus:
            return peak + PROCESS_BYTES * (1 + beside)
        rank = peak + self.size.overhead + ENGINE_PROCESS_BYTES * beside
        if not self.size.rollout_workers:
            return rank
        engine = memory.lone_engine_bytes(self.dims, self.config, runtime, self._prompt_tokens)
        return max(rank, engine + ENGINE_PROCESS_BYTES)

    def host_bytes(self, runtime: Runtime) -> int:
        """Returns the host memory of the whole job. A checkpoint's copy is made only where there is room for it."""
        size = self.size
        if not size.gpus:
            return size.workers * self.device_bytes(runtime)
        processes = size.workers * (1 + self._engine_beside(runtime)) + size.rollout_workers
        return size.workers * self._estimate(runtime).host + processes * HOST_PROCESS_BYTES

    def engine_fraction(self, runtime: Runtime) -> float:
        """Returns the fraction of a rank's GPU that an engine's process beside it holds while the trainer runs."""
        if not (self.size.gpus and self.gpu_memory and self._engine_beside(runtime)):
            return 0.0
        return (self._estimate(runtime).idle_engine + ENGINE_PROCESS_BYTES) / self.gpu_memory

    def fits(self, runtime: Runtime) -> bool:
        """Returns whether the job should fit its GPUs."""
        return self.device_bytes(runtime) <= USABLE_FRACTION * self._share

    def offloads(self, runtime: Runtime) -> list[Runtime]:
        """Returns the runtime with each offload that is allowed and moves something more, from the least."""
        if self.config.resources.offload is not None or not self.size.gpus:
            return [runtime]
        by_bytes: dict[int, Runtime] = {}
        for offload in OFFLOADS:
            if set(runtime.offload) <= set(offload):
                option = replace(runtime, offload=offload)
                by_bytes.setdefault(self._estimate(option).host, option)
        return list(by_bytes.values())

    def at(self, floor: Floor, runtime: Runtime) -> Runtime:
        """Returns the runtime that takes the least memory which the floor and the settings allow."""
        asked = self.config.train.gradient_checkpointing
        return replace(
            runtime,
            micro_batch_tokens=self._micro_batches(floor)[-1],
            gradient_checkpointing=trains(self.config) if asked is None else asked,
            cache_bytes=self._least_cache(runtime, floor.cache * self._share),
        )

    def fastest(self, floor: Floor, runtime: Runtime) -> Runtime | None:
        """Returns the runtime with all spare memory spent on speed, or None if it does not fit even at the floor.

        Memory goes first to doing without gradient checkpointing, then to micro-batches, and the rest to the cache.
        """
        least = self.at(floor, runtime)
        if not self.fits(least):
            return None
        options = [replace(least, micro_batch_tokens=tokens) for tokens in self._micro_batches(floor)]
        if self.config.train.gradient_checkpointing is None:
            busy = options[:1] + [each for each in options[1:] if each.micro_batch_tokens >= FULL_SPEED_TOKENS]
            options = [replace(each, gradient_checkpointing=False) for each in busy] + options
        chosen = next(filter(self.fits, options))
        if self.config.rollout.cache_gb:
            return chosen
        caches = range(chosen.cache_bytes, max(chosen.cache_bytes, self._useful_cache(chosen)) + 1, CACHE_STEP)
        too_large = bisect_left(caches, True, key=lambda cache: not self.fits(replace(chosen, cache_bytes=cache)))
        return replace(chosen, cache_bytes=caches[too_large - 1])

    def leaner(self, runtime: Runtime) -> Runtime | None:
        """Returns what to try after running out of memory, short of offloading, or None if no cut saves any.

        Either training or generation may have run out, so each gets a cut.
        """
        # On a CPU, the default micro-batch is smaller than the longest prompt that we assume.
        prompt = self._prompt_tokens if self.size.gpus else memory.MIN_TEXT_TOKENS
        sequence, tokens = memory.longest_sequence(self.dims, self.config, prompt), runtime.micro_batch_tokens
        cuts = [replace(runtime, gradient_checkpointing=self.config.train.gradient_checkpointing is not False)]
        while tokens > sequence:
            tokens = max(sequence, tokens // 4)
            cuts.append(replace(cuts[0], micro_batch_tokens=tokens))

        def needs(option: Runtime) -> int:
            return memory.estimate(self.dims, self.config, option, self.size.workers, prompt).training

        if not self.size.gpus:  # there a retry costs more than the speed that it might keep
            cuts = cuts[1:] + cuts[:1]
        lean = next((cut for cut in cuts if needs(cut) < needs(runtime)), runtime)
        least = self._least_cache(runtime, TIGHT[0].cache * self._share or CACHE_STEP)
        lean = replace(lean, cache_bytes=min(runtime.cache_bytes, max(least, runtime.cache_bytes // 2)))
        return None if lean == runtime else lean

    @cached_property
    def _prompt_tokens(self) -> int:
        dataset = self.config.dataset
        limits = (dataset.max_prompt_tokens, dataset.filter.tokenizer and dataset.filter.max_prompt_tokens)
        return min((limit for limit in limits if isinstance(limit, int)), default=PROMPT_TOKENS)

    @property
    def _share(self) -> float:
        return min(1.0, self.size.gpus) * self.gpu_memory

    def _estimate(self, runtime: Runtime) -> memory.Memory:
        return memory.estimate(self.dims, self.config, runtime, self.size.workers, self._prompt_tokens)

    def _engine_beside(self, runtime: Runtime) -> bool:
        return ENGINES[runtime.engine].own_process and not self.size.rollout_workers

    def _micro_batches(self, floor: Floor) -> list[int]:
        """Returns the sizes of micro-batch to try, from the largest. None is below one sequence."""
        if asked := self.config.train.micro_batch_tokens:
            return [asked]
        least = max(floor.tokens, memory.longest_sequence(self.dims, self.config, self._prompt_tokens))
        return [*(tokens for tokens in MICRO_BATCH_TOKENS if tokens > least), least]

    def _useful_cache(self, runtime: Runtime) -> int:
        """Returns the bytes of a cache that holds as many of the longest sequences as an engine decodes at once."""
        return max(CACHE_STEP, MAX_ROWS * self._row_bytes(runtime))

    def _least_cache(self, runtime: Runtime, wanted: float) -> int:
        if self.config.rollout.cache_gb:
            return runtime.cache_bytes
        return max(FEWEST_ROWS * self._row_bytes(runtime), min(int(wanted), self._useful_cache(runtime)))

    def _row_bytes(self, runtime: Runtime) -> int:
        return memory.cache_row_bytes(self.dims, self.config, runtime, self._prompt_tokens)
