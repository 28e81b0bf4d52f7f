"""Models how long the parts of a job take on GPUs, from the model's sizes. No GPU has been timed for it.

Matrix products and attention are counted in FLOP, and all other kernels in the bytes that they move. Tests hold these
counts to a trace of the real trainer. The rates that turn them into seconds are assumptions.
"""

import math
from dataclasses import dataclass

from curricle.scheduling.gpus import Gpus
from curricle.scheduling.sizing import Placement
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.models.dimensions import ModelDims
from curricle_trainers.models.memory import FLOAT32, checkpoint_bytes, trainable
from curricle_trainers.runtime import HEAD_TOKENS, MAX_ROWS
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.normalize import is_rl

NETWORK = 12.5e9
"""Bytes a second between two nodes: 100 Gb/s."""
HOST_LINK = 25e9
"""Bytes a second between a GPU and pinned host memory."""
DISK = 1.5e9
"""Bytes a second to and from the sweep folder."""
SYNC = 10e9
"""Bytes a second at which new weights are gathered and reach an engine."""
WAKE_SECONDS = 2.5
"""For an engine to sleep and wake, with the allocators' caches emptied."""
START_SECONDS = 45.0
"""For each of a job's trainer and engine processes to start and compile, apart from reading weights."""
HOST_SECONDS = 0.1
"""For a step's work between passes: drawing its batch, joining the ranks' metrics and recording them."""
LAYER_SECONDS = 0.6e-3
"""For Python to launch one layer's forward kernels. An engine in its own process replays a CUDA graph instead."""
DECODE_SECONDS = 2e-3
"""What such an engine's step takes beyond its large kernels."""
FLOAT32_SLOWDOWN = 15
"""How much slower matrix products are in float32, which does not use tensor cores."""
COMPILED_BYTES = 1 / 3
"""The fraction of a layer's elementwise bytes that is left if each norm, RoPE and activation becomes one kernel."""
FUSED_LOGIT_BYTES = (4, 4, 42)
PLAIN_LOGIT_BYTES = (18, 26, 55)
"""The bytes that the trainer moves for each logit: on the way forward, on the way back, and to find a top-p nucleus."""
SAMPLER_BYTES = 18
"""The bytes that an engine moves for each logit."""


@dataclass(frozen=True)
class Batch:
    """The sequences of a step or an evaluation, over all ranks. Lengths are in tokens."""

    prompts: float
    group: float
    """Responses to each prompt."""
    prompt: float
    response: float
    """The mean."""
    longest: float
    """The longest response, which an engine must wait for."""

    @property
    def sequences(self) -> float:
        return self.prompts * self.group


@dataclass(frozen=True)
class Counts:
    """What one rank does for one micro-batch."""

    matmul: float
    """FLOP."""
    attention: float
    """FLOP."""
    moved: float
    """The bytes that the other kernels read and write."""
    collective: float
    """The bytes of the whole tensors that are gathered or reduced."""


@dataclass(frozen=True)
class StepTime:
    """The seconds of one step, by part."""

    rollout: float
    sync: float
    scoring: float
    """The passes that have no gradient."""
    training: float

    @property
    def total(self) -> float:
        return self.rollout + self.sync + self.scoring + self.training


class TimeModel:
    """The modelled seconds of one job. One that has a fraction of a GPU gets that fraction of its speed."""

    shares_prompts = True
    """Whether the trainer computes a prompt once for the responses that are with it in a micro-batch."""
    repeats_head = True
    """Whether the backward pass makes the logits again, so that they need not be held."""

    def __init__(self, dims: ModelDims, config: TrialConfig, placement: Placement, gpus: Gpus) -> None:
        self._dims, self._config, self._runtime, self._gpu = dims, config, placement.runtime, gpus.model
        size = placement.size
        self._ranks, self._engines = size.workers, size.rollout_workers or size.workers
        self._shards = self._runtime.shard_ranks or size.workers
        self._link = self._gpu.link if self._shards <= gpus.per_node else NETWORK
        self._fraction = min(1.0, size.gpus) or 1.0
        self._value = 2 if self._runtime.precision == "bfloat16" else FLOAT32
        self._slowdown = 1 if self._value == 2 else FLOAT32_SLOWDOWN
        self._critics = int(ALGORITHMS[config.algorithm.name].critic)
        projections = 2 * dims.head_dim * (dims.heads + dims.kv_heads) + 3 * dims.intermediate_size
        stored = dims.parameters - dims.embeddings - dims.encoder_parameters
        self._body = min(stored, dims.layers * dims.hidden_size * projections)
        """The weights by which one token is multiplied: of a mixture, only those of its experts."""
        self._head = dims.hidden_size * dims.vocabulary
        self._logit_bytes = PLAIN_LOGIT_BYTES if "fused_logprobs" in self._runtime.turned_off else FUSED_LOGIT_BYTES

    def step(self, batch: Batch) -> StepTime:
        """Returns a training step's seconds, if every sample has a gradient and grading keeps up with the engine."""
        if not is_rl(self._config):
            return StepTime(0.0, 0.0, 0.0, self._pass(batch, learns=True) + self._update() + HOST_SECONDS)
        settings = self._config.algorithm
        scoring = self.scoring_passes() * self._pass(batch) + self._critics * self._pass(batch, head=False)
        learning = self._pass(batch, learns=True) + self._critics * self._pass(batch, learns=True, head=False)
        updates = (1 + self._critics) * settings.mini_batches * self._update()
        training = settings.passes * (learning + updates) + self.nucleus(batch) + HOST_SECONDS
        return StepTime(self.rollout(batch), self.sync(), scoring, training)

    def scoring_passes(self) -> int:
        """Returns how often a step runs the policy or the reference over its samples without a gradient."""
        return bool(self._config.algorithm.kl_coef) + self._scores_old_policy()

    def nucleus(self, batch: Batch) -> float:
        """Returns the seconds that a step spends on each token's top-p nucleus, to compare it with the engine's."""
        logits = batch.sequences * batch.response * self._dims.vocabulary / self._ranks
        times = (self._config.rollout.top_p < 1) * (1 if self._scores_old_policy() else 2)
        return times * logits * self._logit_bytes[2] / self._gpu.bandwidth / self._fraction

    def rollout(self, batch: Batch) -> float:
        """Returns the seconds to sample a batch. Each token reads its context's cache, and each step the weights."""
        dims, gpu, graphs = self._dims, self._gpu, ENGINES[self._runtime.engine].own_process
        prompts = math.ceil(batch.prompts / self._engines)
        sequences, cached = prompts * batch.group, dims.cache_values * self._value
        # vLLM's cache is paged, so a row takes only what it has written.
        row = batch.prompt / batch.group + batch.response / 2 if graphs else batch.prompt + batch.longest
        rows = max(1.0, min(MAX_ROWS, sequences, self._runtime.cache_bytes / max(1.0, cached * row)))
        tokens, weights = sequences * batch.response, self._body + self._head
        steps = tokens / rows + batch.longest - batch.response
        matmul = gpu.matmul / self._slowdown
        prefill = 2 * self._body * prompts * batch.prompt / matmul
        products = max(steps * weights * self._value / gpu.bandwidth, 2 * weights * tokens / matmul)
        moved = tokens * (cached * (batch.prompt + batch.response / 2) + SAMPLER_BYTES * dims.vocabulary)
        busy = (prefill + products + moved / gpu.bandwidth) / self._fraction
        return busy + steps * DECODE_SECONDS if graphs else max(busy, steps * dims.layers * LAYER_SECONDS)

    def sync(self) -> float:
        """Returns the seconds to bring an engine's weights up to date."""
        return self._dims.parameters * self._value / SYNC + WAKE_SECONDS * self._runtime.engine_sleeps

    def held_out_loss(self, batch: Batch) -> float:
        """Returns the seconds of an evaluation that samples nothing."""
        return self._pass(batch)

    def start_up(self) -> float:
        """Returns the seconds before a job's first step."""
        processes = 1 + ENGINES[self._runtime.engine].own_process
        copies = processes + self._critics + bool(self._config.algorithm.kl_coef and not self._config.lora.rank)
        return processes * START_SECONDS + copies * self._dims.parameters * self._value / DISK

    def checkpoint(self) -> float:
        """Returns the seconds to write or read a checkpoint."""
        return checkpoint_bytes(self._dims, self._config) / DISK

    def counts(self, batch: Batch, learns: bool = False, head: bool = True) -> Counts:
        """Returns the work of a micro-batch: forward, and backward if it `learns`. A critic's has no `head`."""
        dims, runtime, lora = self._dims, self._runtime, bool(self._config.lora.rank)
        prompts = batch.prompts if self.shares_prompts else batch.sequences
        scored = batch.sequences * batch.response
        tokens = prompts * batch.prompt + scored
        again = learns and runtime.gradient_checkpointing
        heads = 1 + (learns and self.repeats_head)
        backward = learns * (1 if lora else 2)  # a frozen matrix passes a gradient on, and gets none
        # Nothing needs the result of a layer's last matrix a second time.
        repeated = again * (self._body - dims.layers * dims.hidden_size * dims.intermediate_size * (not lora))
        matmul = 2 * tokens * (self._body * (1 + backward) + repeated)
        matmul += 2 * tokens * lora * trainable(dims, self._config) * (1 + again + 2 * learns)
        matmul += 2 * scored * head * self._head * (heads + backward)
        pairs = prompts * batch.prompt**2 / 2 + scored * (batch.prompt + batch.response / 2)
        attention = 4 * dims.layers * dims.heads * dims.head_dim * pairs * (1 + again + 2.5 * learns)

        forward, back = self._elementwise_bytes()
        moved = tokens * dims.layers * (forward * (1 + again) + back * learns)
        moved += scored * head * dims.vocabulary * (heads * self._logit_bytes[0] + learns * self._logit_bytes[1])
        if head and heads > 1 and not lora:  # each chunk of logits adds to the head's whole gradient
            moved += scored / HEAD_TOKENS["cuda"] * self._head * (6 if self._shards > 1 else 18)
        absent = 0 if head else max(0, dims.embeddings - self._head)  # a tied head stays, as the embeddings
        held = dims.parameters - absent
        gathered = held * self._value * (1 + learns)
        reduced = learns * FLOAT32 * (trainable(dims, self._config) if lora else held)
        if self._shards > 1:  # FSDP copies what it gathers and what it reduces
            return Counts(matmul, attention, moved + 2 * (gathered + reduced), gathered + reduced)
        casts = 0 if lora or self._value == FLOAT32 else (FLOAT32 + self._value) * held
        return Counts(matmul, attention, moved + casts * (1 + again + learns) + 3 * reduced, 0.0)

    def _scores_old_policy(self) -> bool:
        settings = self._config.algorithm
        return settings.mini_batches * settings.passes > 1 or (settings.kl_coef > 0 and settings.kl_in == "reward")

    def _elementwise_bytes(self) -> tuple[float, float]:
        """Returns the bytes that a layer moves for a token outside its products: forward, and backward.

        The factors add up the reads and writes of transformers' eager kernels, whose norms work in float32.
        """
        dims = self._dims
        rotated = (dims.heads + dims.kv_heads) * dims.head_dim
        normed = 2 * dims.hidden_size + dims.normalises_heads * rotated
        forward = 36 * normed + 12 * dims.hidden_size + 20 * rotated + 10 * dims.intermediate_size
        back = 92 * normed + 30 * dims.hidden_size + 30 * rotated + 18 * dims.intermediate_size
        if self._config.lora.rank:  # each adapted matrix's input is cast, and its result scaled and added
            sides = trainable(dims, self._config) / self._config.lora.rank / dims.layers
            forward, back = round(forward + 10 * sides), round(back + 10 * sides)
        left = 1.0 if "compile" in self._runtime.turned_off else COMPILED_BYTES
        return left * forward, left * back

    def _pass(self, batch: Batch, learns: bool = False, head: bool = True) -> float:
        """Returns the seconds of one network's pass over a batch. Collectives and launches overlap with the kernels."""
        gpu, own = self._gpu, math.ceil(batch.sequences / self._ranks)
        group = batch.group if self.shares_prompts else 1
        budget = self._runtime.micro_batch_tokens - batch.prompt * (group > 1)
        rounds = math.ceil(own / max(1.0, budget // (batch.prompt / group + batch.response)))
        sequences = own / rounds
        prompts = 1 + (sequences - 1) / group  # a micro-batch begins in the middle of a group
        micro_batch = Batch(prompts, sequences / prompts, batch.prompt, batch.response, batch.longest)
        counts = self.counts(micro_batch, learns, head)
        products = counts.matmul / gpu.matmul + counts.attention / gpu.attention
        busy = (products * self._slowdown + counts.moved / gpu.bandwidth) / self._fraction
        launching = self._dims.layers * LAYER_SECONDS * (1 + learns * (2 + self._runtime.gradient_checkpointing))
        waiting = counts.collective * (1 - 1 / self._shards) / self._link
        return rounds * max(busy, launching, waiting)

    def _update(self) -> float:
        """Returns the seconds of one network's update, with what it takes to join replicas and to offload."""
        gradients, offload = FLOAT32 * trainable(self._dims, self._config), self._runtime.offload
        seconds = 10 * gradients / self._shards / self._gpu.bandwidth / self._fraction
        if self._shards < self._ranks:
            seconds += 2 * gradients * (1 - self._shards / self._ranks) / NETWORK
        carried = 4 * gradients * ("optimizer" in offload) + self._dims.parameters * 2 * ("reference" in offload)
        return seconds + carried / self._shards / HOST_LINK
